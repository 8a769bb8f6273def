"""MariaDB, with the migrated databases cached from the first start."""

import shutil

from tools.lib.sandbox import galera, services
from tools.lib.sandbox.settings import (
    ETC,
    HOME,
    INSTANCE,
    KEYSTONE,
    LOGS,
    PASSWORD,
    PRODUCTION,
    RUN,
    SEED,
)
from tools.lib.sandbox.shell import locked, logged, say

OPTIONS = f"--defaults-file={ETC}/mariadb.cnf"
DATA = RUN / "mariadb"


def start() -> None:
    services.define("mariadb", f"mariadbd {OPTIONS}", f"mariadb {OPTIONS} -e 'select 1'")
    with locked(HOME / "seed.lock"):
        if not SEED.exists():
            _migrate()
            shutil.copytree(DATA, INSTANCE / "seed").rename(SEED)
    if PRODUCTION:
        galera.start()
        services.define("haproxy", f"haproxy -f {ETC}/haproxy.cfg", f"mariadb {OPTIONS} -e 'do 1'")
        services.start("haproxy")
    else:
        shutil.copytree(SEED, DATA, dirs_exist_ok=True)
        services.start("mariadb")


def _migrate() -> None:
    say("migrating the databases (first time only)")
    log = LOGS / "migrate.log"
    logged(log, "mariadb-install-db", OPTIONS, "--skip-test-db")
    services.start("mariadb")
    balanced = RUN / "octavia-database.sock"  # the production sandbox's, later HAProxy's
    balanced.symlink_to("mariadb.sock")
    for project in "keystone", "neutron", "octavia":
        logged(log, "mariadb", OPTIONS, "-e", f"create database {project}")
    logged(log, "keystone-manage", "db_sync")
    logged(
        log,
        "keystone-manage",
        "bootstrap",
        f"--bootstrap-password={PASSWORD}",
        "--bootstrap-region-id=RegionOne",
        f"--bootstrap-public-url={KEYSTONE}",
        f"--bootstrap-internal-url={KEYSTONE}",
    )
    logged(log, "neutron-db-manage", "--config-file=/etc/neutron/neutron.conf", "upgrade", "heads")
    logged(log, "octavia-db-manage", "--config-file=/etc/octavia/octavia.conf", "upgrade", "head")
    services.stop("mariadb")
    balanced.unlink()
