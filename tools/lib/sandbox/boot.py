"""Starting an empty cloud, inside the namespaces."""

import base64
import os
from pathlib import Path

from tools.lib.sandbox import configuration, databases, ovn, probers, services
from tools.lib.sandbox.rest import Api, Session
from tools.lib.sandbox.settings import (
    API_WORKERS,
    BASE_VENV,
    ETC,
    HERE,
    KEYSTONE,
    LOGS,
    NEUTRON,
    OCTAVIA,
    PASSWORD,
    PRODUCTION,
    PUBLIC_GATEWAYS,
    RELEASE,
    RUN,
    VENV,
)
from tools.lib.sandbox.shell import SandboxError, remove, say

TENANTS = ("demo", "neighbour", "landlord")
STAGED_VENV = VENV.with_suffix(".new")
OCTAVIA_APPLICATION = f"--import {HERE}/octavia_wsgi_module.py --wsgi-file {HERE}/octavia_wsgi.py"


def boot() -> None:
    _define_services()
    _make_token_keys()
    databases.start()
    say("starting OVN, Keystone and Neutron")
    services.launch("keystone")
    ovn.start()
    probers.define()
    services.launch("neutron-api")
    services.start("keystone")
    admin = Session()
    _fill_keystone(Api(admin, KEYSTONE))
    services.start("neutron-api")
    if "neutron-maintenance" in services.defined():
        services.launch("neutron-maintenance")
    configuration.render("tempest.conf", _create_public_network(Api(admin, f"{NEUTRON}/v2.0")))
    _start_octavia()


def swap_provider() -> None:
    services.stop("octavia-api", "octavia-driver-agent", probers.GROUP)
    remove(VENV)
    STAGED_VENV.rename(VENV)
    _start_octavia()


def _start_octavia() -> None:
    say("starting Octavia")
    # The agent goes first: a provider may wait for its sockets while loading.
    services.start("octavia-driver-agent")
    services.start("octavia-api")
    probers.start()
    # Octavia drops a provider that fails to load and carries on without it.
    loaded = Api(Session(), f"{OCTAVIA}/v2/lbaas").find("providers")
    if "ovn" not in [provider["name"] for provider in loaded]:
        raise SandboxError(f"the provider did not load; see {LOGS}/octavia-api.log")


def _define_services() -> None:
    keystone = "'keystone.server.wsgi:initialize_public_application()'"
    _define_api("keystone", BASE_VENV, 5000, f"--module {keystone} --threads 4")
    _define_neutron()
    if not PRODUCTION:
        _define_octavia("", 9876, "/run/octavia")
        return
    # Commands use the first host's sockets, which are where Octavia has them by default.
    for number, sockets in (1, "/run/octavia"), (2, "/run/octavia-2"):
        names = f"octavia-driver-agent-{number}", f"octavia-api-{number}"
        _define_octavia(f"-{number}", 9880 + number, sockets)
        services.define_group(f"octavia-{number}", *names)
    for name in "octavia-api", "octavia-driver-agent":
        services.define_group(name, f"{name}-1", f"{name}-2")


def _define_octavia(suffix: str, port: int, sockets: str) -> None:
    Path(sockets).mkdir(exist_ok=True)
    env = "env " + " ".join(
        f"OS_DRIVER_AGENT__{name.upper()}_SOCKET_PATH={sockets}/{name}.sock"
        for name in ("status", "stats", "get")
    )
    workers = 1 if PRODUCTION else int(API_WORKERS)
    # Octavia reads a new object back, perhaps from another node. The driver agent may still lag.
    causal = " OS_DATABASE__MYSQL_WSREP_SYNC_WAIT=1" * PRODUCTION
    _define_api(f"octavia-api{suffix}", VENV, port, OCTAVIA_APPLICATION, workers, env + causal)
    services.define(
        f"octavia-driver-agent{suffix}",
        f"{env} {VENV}/bin/octavia-driver-agent",
        f"test $(ss -Hxl | grep -c {sockets}/) = 3",
    )


def _define_neutron() -> None:
    if RELEASE <= "2025.1":  # deployed as one server, which runs the maintenance too
        server = f"{BASE_VENV}/bin/neutron-server --config-file /etc/neutron/neutron.conf"
        services.define("neutron-api", server, f"curl --fail --max-time 60 {NEUTRON}/")
        return
    _define_api("neutron-api", BASE_VENV, 9696, "--module neutron.wsgi.api:application --threads 4")
    services.define("neutron-maintenance", f"{BASE_VENV}/bin/neutron-ovn-maintenance-worker")


def _define_api(
    name: str, venv: Path, port: int, options: str, workers: int = 1, env: str = ""
) -> None:
    uwsgi = f"{venv}/bin/uwsgi --ini {ETC}/uwsgi.ini --virtualenv {venv} --processes {workers}"
    # One worker answers while another has yet to read its configuration, which tests change.
    loaded = f"tac {LOGS}/{name}.log | sed '/Starting uWSGI/q' | grep -ac 'WSGI app 0 .* ready'"
    services.define(
        name,
        f"{env} {uwsgi} --http-socket 127.0.0.1:{port} {options}",
        f"curl --fail --max-time 60 http://127.0.0.1:{port}/ && test $({loaded}) -ge {workers}",
    )


def _make_token_keys() -> None:
    (RUN / "fernet").mkdir(mode=0o700)
    for key in "01":
        (RUN / "fernet" / key).write_bytes(base64.urlsafe_b64encode(os.urandom(32)))


def _fill_keystone(keystone: Api) -> None:
    roles = {role["name"]: role["id"] for role in keystone.find("roles")}
    tenant = ["member"]
    if RELEASE <= "2025.1":  # Octavia's default policy asked for a role of its own
        tenant.append("load-balancer_member")
        roles[tenant[-1]] = keystone.create("roles", name=tenant[-1])["id"]
    users = {"service": ["admin", "service"]} | dict.fromkeys(TENANTS, tenant)
    for name, grants in users.items():
        project = keystone.create("projects", name=name, domain_id="default")["id"]
        user = keystone.create("users", name=name, password=PASSWORD, domain_id="default")["id"]
        for role in grants:
            keystone.put(f"projects/{project}/users/{user}/roles/{roles[role]}")
    for name, kind, url in ("neutron", "network", NEUTRON), ("octavia", "load-balancer", OCTAVIA):
        service = keystone.create("services", name=name, type=kind)["id"]
        for interface in "public", "internal":
            keystone.create(
                "endpoints", service_id=service, interface=interface, url=url, region_id="RegionOne"
            )


def _create_public_network(neutron: Api) -> str:
    physical = {
        "router:external": True,
        "provider:network_type": "flat",
        "provider:physical_network": "public",
    }
    network: str = neutron.create("networks", name="public", **physical)["id"]
    for cidr, gateway in PUBLIC_GATEWAYS.items():
        version = 6 if ":" in cidr else 4
        neutron.create(
            "subnets",
            name=f"public-v{version}",
            network_id=network,
            cidr=cidr,
            gateway_ip=gateway,
            ip_version=version,
            enable_dhcp=False,
        )
    return network
