"""What must hold once the faults are over. Each check returns what it found wrong."""

import json
import subprocess
from collections.abc import Iterable, Iterator
from datetime import datetime

from tests.faults.site import Site
from tests.faults.tenant import Promises
from tools.lib.client import Cloud, Json, LoadBalancer, Network, ask, eventually, ovsdb
from tools.lib.sandbox.settings import LOGS

_CREATION = 10  # seconds from a VIP port to the commit, on a busy machine


def pending(balancers: Iterable[LoadBalancer]) -> list[str]:
    return [
        f"{label} of {lb.id} is {each.provisioning}"
        for lb in balancers
        for label, each in lb.statuses().items()
        if each.provisioning.startswith("PENDING")
    ]


def broken_promises(lb: LoadBalancer, promises: Promises) -> Iterator[str]:
    statuses = lb.statuses()
    for label, enabled in promises.items():
        found = statuses.get(label)
        if found and found.provisioning == "ERROR":
            continue
        state = lb.octavia.get(found.path)["admin_state_up"] if found else None
        if state != enabled:
            yield f"{label} of {lb.id}: admin_state_up is {state}, not {enabled} (None: gone)"


def differences(site: Site, balancers: Iterable[LoadBalancer]) -> Iterator[str]:
    eventually(_starting, [])
    findings = {each["id"]: each for each in dry_run()["loadbalancers"]}
    for lb in balancers:
        if lb.statuses():
            if findings[lb.id]["result"] != "right":
                yield f"the dry run found {findings[lb.id]}"
            yield from wrong_backends(site, lb)


def _starting() -> list[str]:
    """The load balancers with a member that awaits its first probe result."""
    rows = ovsdb.nb.rows("Load_Balancer")
    return [row["name"] for row in rows if "ovn-lb-provider:starting" in row["external_ids"]]


def silent_listeners(site: Site, balancers: Iterable[LoadBalancer]) -> tuple[int, list[str]]:
    """How many ONLINE listeners have a server among their members, and which of them fail.

    Without a monitor, a member that has no server takes its share of the connections.
    """
    names = {server.address(): server.name for server in site.servers}
    api, tried, problems = site.cloud.octavia, 0, []
    for lb in balancers:
        if not (statuses := lb.statuses()) or statuses["lb"].operating == "OFFLINE":
            continue
        for listener in api.find("listeners", loadbalancer_id=lb.id):
            pool = f"pools/{listener.get('default_pool_id')}"
            if listener["operating_status"] != "ONLINE" or not listener.get("default_pool_id"):
                continue
            enabled = (api.get(pool)["admin_state_up"] and api.find(f"{pool}/members")) or []
            addresses = {each["address"] for each in enabled if each["admin_state_up"]}
            if not (expected := {names[each] for each in addresses & names.keys()}):
                continue
            tried += 1
            ways = [(lb.vip, site.client)]
            ways += [(site.floating_ip.address, None)] * (lb.id == site.steady.id)
            for address, source in ways:
                port, protocol = listener["protocol_port"], listener["protocol"]
                answers = set(ask(address, port, source=source, protocol=protocol, count=64))
                if not addresses <= names.keys():
                    answers = {name for name in answers if not name.startswith("!")}
                if not answers or not answers <= expected:
                    problems.append(f"{protocol} {address}:{port} gave {answers}, not {expected}")
    return tried, problems


def wrong_backends(site: Site, lb: LoadBalancer) -> Iterator[str]:
    """Worked out from the REST API alone, so that the provider is not its own judge."""
    api = lb.octavia
    expected: dict[str, set[str]] = {}
    listeners = (
        api.find("listeners", loadbalancer_id=lb.id)
        if api.get(lb.path("lb"))["admin_state_up"]
        else []
    )
    for listener in listeners:
        pool = f"pools/{listener.get('default_pool_id')}"
        if (
            listener["admin_state_up"]
            and listener.get("default_pool_id")
            and api.get(pool)["admin_state_up"]
        ):
            members = [each for each in api.find(f"{pool}/members") if each["admin_state_up"]]
            monitor = api.get(pool).get("healthmonitor_id")
            monitored = monitor and api.get(f"healthmonitors/{monitor}")["admin_state_up"]
            # Members without a server stay among the backends while no other member is up.
            live = {vm.address() for vm in site.servers}
            others = any(each["address"] in live for each in members)
            for member in members:
                dead_udp = listener["protocol"] == "UDP" and member["address"] not in live
                parked = monitored and others and (dead_udp or member["address"] in site.serverless)
                key = ovsdb.endpoint("0.0.0.1" if parked else lb.vip, listener["protocol_port"])
                backend = ovsdb.endpoint(member["address"], member["protocol_port"])
                expected.setdefault(key, set()).add(backend)
    if lb.id == site.steady.id:
        expected[ovsdb.endpoint(site.floating_ip.address, 80)] = expected[
            ovsdb.endpoint(lb.vip, 80)
        ]
    listed = ovsdb.backends(lb.id, "tcp") | ovsdb.backends(lb.id, "udp")
    if (found := {key: backends for key, backends in listed.items() if backends}) != expected:
        yield f"{lb.id} balances {found}, not {expected}"


def dry_run() -> Json:
    command = ["octavia-ovn-db-sync-util", "--dry-run", "--format", "json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 3):
        raise AssertionError(f"the dry run failed: {done.stderr}{done.stdout}")
    return dict(json.loads(done.stdout))


def trace(orphan: Json) -> Iterator[str]:
    """When its port was made, to hold against the faults, and what Octavia's hosts said of it."""
    for port in Cloud("admin").neutron.find("ports", id=orphan["id"]):
        yield f"made at {port['created_at']}"
    id = orphan["loadbalancer_id"] or orphan["id"]
    for log in sorted(LOGS.glob("octavia-*.log")):
        lines = log.read_text().splitlines()
        yield from (line[:300] for line in lines if id in line and "] GET " not in line)


def unexplained(orphan: Json, created: set[str], worker_deaths: list[float]) -> Iterator[str]:
    """Only a worker that dies in mid-creation cannot take its VIP port back."""
    ports = Cloud("admin").neutron.find("ports", id=orphan["id"])
    made = [datetime.strptime(x["created_at"], "%Y-%m-%dT%H:%M:%S%z").timestamp() for x in ports]
    met_death = any(abs(death - each) < _CREATION for death in worker_deaths for each in made)
    if orphan["kind"] != "vip_port" or orphan["loadbalancer_id"] in created or not met_death:
        yield f"no worker's death explains the orphan {orphan['id']}"


def remains(cloud: Cloud, networks: Iterable[Network], orphans: list[Json]) -> Iterator[str]:
    """The rows and ports on these networks that a dry run does not list as orphans."""
    listed = {each["id"] for each in orphans}
    names = {f"neutron-{network.id}" for network in networks}
    for row in ovsdb.nb.rows("Load_Balancer"):
        refs = json.loads(row["external_ids"].get("ls_refs", "{}"))
        if names & refs.keys() and row["name"] not in listed:
            yield f"a row of {row['name']} is left"
    for network in networks:
        for id, name in cloud.ports(network).items():
            if name.startswith("ovn-lb-") and id not in listed:
                yield f"port {name} is left"
