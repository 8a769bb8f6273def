"""Load balancers as years of ovn-octavia-provider leave them. All still serve port 80.

Each function proves that its damage is there, or the takeover would prove nothing.
"""

from collections.abc import Callable

from tests.takeover.fleet import Site, Tenant, each
from tools.lib.client import eventually, faults, ovsdb, specs
from tools.lib.sandbox.shell import sh

# Still pending at the takeover. "monitor" starts so too, but does not always stay so.
STUCK = ("vanished_listener", "no_pool", "unlinked", "half-deleted", "half-made")

_GONE = "neutron-00000000-0000-0000-0000-000000000000"


def build(site: Site) -> list[Tenant]:
    def damaged(harm: Callable[[Site, Tenant], None]) -> Tenant:
        tenant = site.plain(harm.__name__.strip("_"), monitored=harm in (_monitor, _oldest))
        harm(site, tenant)
        return tenant

    tenants = each(damaged, (_vanished_listener, _no_pool, _unlinked, _monitor, _oldest, _drift))
    each(site.check, tenants)
    return tenants


def interrupt(site: Site) -> tuple[Tenant, Tenant]:
    """Kill Octavia with a deletion and a creation accepted, and neither done."""
    doomed = site.plain("half-deleted")
    members = specs.member(site.web1), specs.member(site.web2)
    faults.kill(faults.AGENT)  # no status can arrive
    doomed.lb.delete(wait=False)
    service = specs.service("web", *members)
    lb = site.cloud.load_balancer(site.front.v4, service, wait=False, name="half-made")
    faults.kill(faults.API)
    return doomed, Tenant("half-made", lb)


def pending(tenant: Tenant) -> list[str]:
    statuses = tenant.lb.statuses().items()
    return [label for label, status in statuses if status.provisioning.startswith("PENDING")]


def _stored(tenant: Tenant, key: str) -> str:
    return str(ovsdb.rows(tenant.lb.id)[-1]["external_ids"].get(key, ""))


def _vanished_listener(site: Site, tenant: Tenant) -> None:
    lb = tenant.lb
    lb.add_listener(specs.listener("old", 81, admin_state_up=False))
    key = f"listener_{lb.id_of('old')}:D"
    lb.remove("old")
    lb.octavia.update(lb.path("web/web1"), admin_state_up=True)
    assert _stored(tenant, key), "the deleted listener has left no key"


def _no_pool(site: Site, tenant: Tenant) -> None:
    lb = tenant.lb
    lb.add_listener(specs.listener("old", 81), pool="web")
    lb.octavia.update(lb.path("old"), default_pool_id=None)
    eventually(lambda: _stored(tenant, f"listener_{lb.id_of('old')}"), "81:pool_None")


def _unlinked(site: Site, tenant: Tenant) -> None:
    """On UDP: once mended, the persistence holds for every pool of its protocol."""
    lb = tenant.lb
    lb.add_listener(specs.listener("old", 81, "UDP"))
    lb.add_pool(specs.pool("late", "UDP", admin_state_up=False), "old")
    persistence = {"type": "SOURCE_IP"}
    lb.octavia.update(lb.path("late"), admin_state_up=True, session_persistence=persistence)
    eventually(lambda: pending(tenant), ["old"])
    assert _stored(tenant, f"listener_{lb.id_of('old')}") == f"81:pool_{lb.id_of('late')}:D"
    assert ovsdb.rows(lb.id)[-1]["options"] == {"affinity_timeout": "None"}


def _monitor(site: Site, tenant: Tenant) -> None:
    tenant.lb.octavia.update(tenant.lb.path("web/monitor"), max_retries=2)
    eventually(lambda: pending(tenant), ["web-listener"])


def _oldest(site: Site, tenant: Tenant) -> None:
    """Members without a subnet or a status, no selection fields, and a check without its keys."""
    (row,), (check,) = ovsdb.rows(tenant.lb.id), ovsdb.health_checks(tenant.lb.id)
    key = f"pool_{tenant.lb.id_of('web')}"
    members = ",".join(entry.rpartition("_")[0] for entry in row["external_ids"][key].split(","))
    lb, health = ("Load_Balancer", row["_uuid"]), ("Load_Balancer_Health_Check", check["_uuid"])
    _nbctl(
        ("set", *lb, f'external_ids:{key}="{members}"'),
        ("remove", *lb, "external_ids", '"neutron:member_status"', '"octavia:healthmonitors"'),
        ("clear", *lb, "selection_fields"),
        ("set", *health, f'vip="{tenant.lb.vip}"'),
        ("remove", *health, "external_ids", '"octavia:vip"', '"octavia:pool_id"'),
    )


def _drift(site: Site, tenant: Tenant) -> None:
    lb = ("Load_Balancer", ovsdb.rows(tenant.lb.id)[0]["_uuid"])
    routers = f"{_GONE}, {_stored(tenant, 'lr_ref')}"
    _nbctl(("set", *lb, 'external_ids:ls_refs="not json"', f'external_ids:lr_ref="{routers}"'))


def _nbctl(*commands: tuple[str, ...]) -> None:
    sh("ovn-nbctl", *(word for command in commands for word in ("--", *command)))
