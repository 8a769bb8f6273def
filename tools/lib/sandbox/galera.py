"""Three MariaDB nodes, each of which takes writes."""

import shutil

from tools.lib.sandbox import services
from tools.lib.sandbox.settings import ETC, RUN, SEED
from tools.lib.sandbox.shell import sh

NODES = ("mariadb-1", "mariadb-2", "mariadb-3")

_PORTS = {node: 4500 + 10 * number for number, node in enumerate(NODES)}
_OPTIONS = f"--defaults-file={ETC}/mariadb.cnf"


def start() -> None:
    first, *others = NODES
    for node in NODES:
        (RUN / node / "data").mkdir(parents=True)
    shutil.copytree(SEED, RUN / first / "data", dirs_exist_ok=True)
    sh("chown", "--recursive", "mysql", *(RUN / node for node in NODES))
    _define(first, "--wsrep-new-cluster")
    services.start(first)
    for node in NODES:
        _define(node)
    services.start(*others)
    services.define_group("mariadb", *NODES)


def _define(node: str, flags: str = "") -> None:
    """As root, the state transfer's rsync could not read the data."""
    home, port = RUN / node, _PORTS[node]
    galera = {
        "gmcast.listen_addr": f"tcp://127.0.0.1:{port}",
        "ist.recv_addr": f"127.0.0.1:{port + 1}",
        "gcache.size": "32M",
        "evs.suspect_timeout": "PT10S",  # the defaults are too short for a busy machine
        "evs.inactive_timeout": "PT30S",
    }
    options = {
        "user": "mysql",
        "datadir": home / "data",
        "tmpdir": home,
        "socket": home / "mariadb.sock",
        "binlog-format": "ROW",
        "innodb-autoinc-lock-mode": 2,
        "wsrep-on": 1,
        "wsrep-provider": "/usr/lib/galera/libgalera_smm.so",
        "wsrep-provider-options": ";".join(f"{key}={value}" for key, value in galera.items()),
        "wsrep-cluster-address": "gcomm://" + ",".join(f"127.0.0.1:{p}" for p in _PORTS.values()),
        "wsrep-node-name": node,
        "wsrep-node-address": f"127.0.0.1:{port}",
        "wsrep-sst-receive-address": f"127.0.0.1:{port + 2}",
    }
    # The state transfer is a script, which reads the file and not the command line.
    file = ETC / f"{node}.cnf"
    lines = "".join(f"{name} = {value}\n" for name, value in options.items())
    common = (ETC / "mariadb.cnf").read_text().replace("user = root\n", "")
    file.write_text(f"{common}\n[mysqld]\n{lines}")
    client = f"mariadb {_OPTIONS} --socket={options['socket']}"
    services.define(
        node,
        f"env TMPDIR={home} mariadbd --defaults-file={file} {flags}",
        f"{client} -e \"show status like 'wsrep_local_state_comment'\" | grep Synced",
    )
