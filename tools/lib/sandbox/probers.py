"""The sandbox's probers: one on its only chassis, or two in the production sandbox.

There, each reaches the Southbound database over TLS, and OVN's RBAC treats it as its chassis.
"""

import shlex

from tools.lib.sandbox import chassis, ovn, services
from tools.lib.sandbox.settings import ETC, NB_PORTS, PRODUCTION, SB_PORTS, VENV

GROUP = "probers"
HOSTS = chassis.HOSTS[:2]
PROGRAM = VENV / "bin/octavia-ovn-prober"


def service(host: str) -> str:
    return chassis.service(host, "prober")


def command(host: str) -> list[str]:
    return [*chassis.on(host), str(PROGRAM), "--config-file", str(ETC / f"prober-{host}.conf")]


def define() -> None:
    services.define_group(GROUP, *map(define_on, HOSTS))


def define_on(host: str) -> str:
    """Define a prober on this host, and return the name of its service."""
    options = "".join(f"{name} = {value}\n" for name, value in _options(host).items())
    (ETC / f"prober-{host}.conf").write_text(f"[ovn]\n{options}")
    services.define(service(host), shlex.join(command(host)))
    return service(host)


def start() -> None:
    if PROGRAM.exists():  # another provider has none
        services.start(GROUP)


def _options(host: str) -> dict[str, object]:
    central = f"{chassis.MANAGEMENT}.1" if PRODUCTION else "127.0.0.1"
    nb = {"ovn_nb_connection": ",".join(f"tcp:{central}:{port}" for port in NB_PORTS)}
    if not PRODUCTION:
        return nb | {"ovn_sb_connection": f"tcp:{central}:{SB_PORTS[0]}"}
    key, certificate = ovn.certify(host)
    return nb | {
        "ovn_sb_connection": ",".join(f"ssl:{central}:{x + ovn.RBAC_OFFSET}" for x in SB_PORTS),
        "ovn_sb_private_key": key,
        "ovn_sb_certificate": certificate,
        "ovn_sb_ca_cert": ovn.CA,
    }
