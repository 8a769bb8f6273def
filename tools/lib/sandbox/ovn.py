"""OVN's databases and ovn-northd. In the production sandbox, each database is a Raft cluster."""

import json
from pathlib import Path

from tools.lib.sandbox import chassis, services
from tools.lib.sandbox.settings import (
    INSTANCE,
    NB_PORTS,
    NB_SERVERS,
    PRODUCTION,
    SB_PORTS,
    SB_SERVERS,
    schema,
)
from tools.lib.sandbox.shell import sh, succeeds, wait_for

NB_SOCKET = "/run/ovn/ovnnb_db"
RBAC_OFFSET = 10  # from a clustered Southbound server's port to the one with TLS and RBAC
CA = INSTANCE / "ca.pem"

_NAMES = {"nb": "OVN_Northbound", "sb": "OVN_Southbound"}
_PROBE = 180_000  # milliseconds; the default would cut clients off in the middle of a large dump
_ELECTION = 4000  # milliseconds; the default is too short for a busy machine


def start() -> None:
    if PRODUCTION:
        _define_cluster("nb", NB_PORTS)
        _define_cluster("sb", SB_PORTS)
        services.start("ovn-nb", "ovn-sb")
    else:
        _start_alone()
    northd = f"ovn-northd --pidfile --ovnnb-db={NB_SERVERS} --ovnsb-db={SB_SERVERS}"
    services.define("ovn-northd", northd, "ovn-sbctl list SB_Global .")
    services.start("ovn-northd")
    chassis.start()


def leader(short: str) -> str | None:
    """The service that leads the cluster "nb" or "sb", unless an election is under way."""
    servers = services.members(f"ovn-{short}")
    return next(
        (x for x in servers if succeeds(f"{_status(short, x)} | grep 'Role: leader'")), None
    )


def certify(name: str) -> tuple[Path, Path]:
    """Return a key and a certificate for this name. The one named "ca" signs the others."""
    key, certificate = INSTANCE / f"{name}.key", INSTANCE / f"{name}.pem"
    signer = () if certificate == CA else ("-CA", CA, "-CAkey", CA.with_suffix(".key"))
    request = f"req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name}"
    if not certificate.exists():
        files = "-keyout", key, "-out", certificate
        sh("openssl", *request.split(), *signer, *files, capture_output=True)
    return key, certificate


def _with_rbac(name: str, port: int) -> str:
    """Return the arguments that give a server a port on which it treats clients as chassis."""
    file = INSTANCE / f"{name}-local.db"
    sh("ovsdb-tool", "create", file, schema("openvswitch/local-config"))
    listening = {"target": f"pssl:{port}", "role": "ovn-controller"}
    rows = [
        {"op": "insert", "table": "Connection", "row": listening, "uuid-name": "tls"},
        {"op": "insert", "table": "Config", "row": {"connections": ["named-uuid", "tls"]}},
    ]
    sh("ovsdb-tool", "transact", file, json.dumps(["Local_Config", *rows]), capture_output=True)
    certify("ca")
    key, certificate = certify("central")
    tls = f"--private-key={key} --certificate={certificate} --ca-cert={CA}"
    return f"{file} --remote=db:Local_Config,Config,connections {tls}"


def _start_alone() -> None:
    for short, remote in ("nb", "db:OVN_Northbound,NB_Global,connections"), ("sb", "ptcp:6642"):
        file, socket = INSTANCE / f"ovn-{short}.db", f"/run/ovn/ovn{short}_db"
        sh("ovsdb-tool", "create", file, schema(f"ovn/ovn-{short}"))
        services.define(
            f"ovn-{short}",
            f"ovsdb-server {file} --remote=punix:{socket}.sock --remote={remote} "
            f"--unixctl={socket}.ctl",
            f"ovsdb-client get-schema-version unix:{socket}.sock {_NAMES[short]}",
        )
    services.start("ovn-nb", "ovn-sb")
    nbctl = ("ovn-nbctl", f"--db=unix:{NB_SOCKET}.sock", f"--inactivity-probe={_PROBE}")
    sh(*nbctl, "set-connection", "ptcp:6641:127.0.0.1")
    wait_for("NB to listen", lambda: succeeds("ovn-nbctl show"))


def _define_cluster(short: str, ports: tuple[int, ...]) -> None:
    """Each server has a port of its own, which a Connection row could not give it."""
    names = [f"ovn-{short}-{number}" for number, _ in enumerate(ports, 1)]
    peers = [f"unix:/run/ovn/{name}.raft" for name in names]
    for name, port, peer in zip(names, ports, peers, strict=True):
        file = INSTANCE / f"{name}.db"
        if peer == peers[0]:
            create = (
                "ovsdb-tool",
                "-vconsole:err",
                f"--election-timer={_ELECTION}",
                "create-cluster",
            )
            sh(*create, file, schema(f"ovn/ovn-{short}"), peer)
        else:
            sh("ovsdb-tool", "join-cluster", file, _NAMES[short], peer, peers[0])
        more = _with_rbac(name, port + RBAC_OFFSET) if short == "sb" else ""
        services.define(
            name,
            f"ovsdb-server {file} {more} --remote=ptcp:{port} --unixctl=/run/ovn/{name}.ctl",
            f"{_status(short, name)} | grep Leader: | grep -v unknown",
        )
    services.define_group(f"ovn-{short}", *names)


def _status(short: str, name: str) -> str:
    return f"ovs-appctl -t /run/ovn/{name}.ctl cluster/status {_NAMES[short]}"
