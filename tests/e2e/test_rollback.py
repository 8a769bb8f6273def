"""A call that Octavia rolls back, after the provider has accepted it, changes nothing."""

from collections.abc import Callable

import pytest

from tests.e2e.world import World, probed, reaches, shows
from tools.lib.client import ApiError, Cloud, LoadBalancer, eventually, faults, ovsdb, specs, stays
from tools.lib.sandbox.settings import LOGS

MOMENT = 0.3  # long enough for a provider that does not wait for the commit to have acted
UNSTORABLE = "\N{GRINNING FACE}"  # four bytes in UTF-8; Octavia's columns take three

CHANGES: dict[str, dict[str, object]] = {
    "lb": {"admin_state_up": False},
    "web-listener": {"admin_state_up": False},
    "web": {"admin_state_up": False},
    "web/web1": {"admin_state_up": False},
    "web/monitor": {"delay": 9},
}


@pytest.fixture(scope="module")
def lb(module_cloud: Cloud, shared_world: World) -> LoadBalancer:
    web1, web2, web3 = shared_world.servers
    made = module_cloud.load_balancer(
        shared_world.front.v4,
        specs.service("web", specs.member(web1), specs.member(web2), monitored=True),
        specs.service("plain", specs.member(web3), port=81),
    )
    probed(web1, web2)
    shows(made, dict.fromkeys(["lb", "web/web1", "web/web2"], "ONLINE"))
    return made


Check = Callable[[Callable[[], object]], None]


@pytest.fixture
def changes_nothing(cloud: Cloud, world: World, lb: LoadBalancer) -> Check:
    def rows() -> dict[str, str]:
        """With their versions: a change that was made and then undone has cost connections."""
        return {k: v for k, v in ovsdb.versions().items() if k.startswith("Load_Balancer")}

    def ports() -> dict[str, str]:
        found = cloud.ports(world.front) | cloud.ports(world.back)
        return {id: name for id, name in found.items() if name.startswith("ovn-lb-")}

    def check(call: Callable[[], object]) -> None:
        statuses, versions, own_ports = lb.statuses(), rows(), ports()

        with faults.slow_commits(MOMENT), pytest.raises(ApiError) as raised:
            call()

        assert raised.value.status == 500
        stays(rows, versions, MOMENT)
        eventually(ports, own_ports)
        reaches(lb.vip, world.web1, world.web2, source=world.near)
        assert (lb.statuses(), rows()) == (statuses, versions)

    return check


@pytest.fixture
def rolled_back(changes_nothing: Check) -> Check:
    def check(call: Callable[[], object]) -> None:
        with faults.failing_commits():
            changes_nothing(call)

    return check


@pytest.mark.parametrize("label", CHANGES)
def test_an_update_that_octavia_cannot_store(
    lb: LoadBalancer, changes_nothing: Check, label: str
) -> None:
    text = {"name" if "/" in label else "description": UNSTORABLE}
    changes_nothing(lambda: lb.octavia.update(lb.path(label), **CHANGES[label], **text))


@pytest.mark.parametrize("label", CHANGES)
def test_an_update(lb: LoadBalancer, rolled_back: Check, label: str) -> None:
    rolled_back(lambda: lb.octavia.update(lb.path(label), **CHANGES[label]))


@pytest.mark.parametrize("label", CHANGES)
def test_a_delete(lb: LoadBalancer, rolled_back: Check, label: str) -> None:
    query = "?cascade=true" if label == "lb" else ""
    rolled_back(lambda: lb.octavia.delete(lb.path(label) + query))


@pytest.mark.parametrize(
    "kind", ["load balancer", "listener", "pool", "member", "monitor", "batch"]
)
def test_a_create(
    cloud: Cloud, world: World, lb: LoadBalancer, rolled_back: Check, kind: str
) -> None:
    web3 = specs.member(world.web3)
    service = specs.service("web", web3, monitored=True)
    calls: dict[str, Callable[[], object]] = {
        "load balancer": lambda: cloud.load_balancer(
            world.front.v4, service, also_on=world.front.v6
        ),
        "listener": lambda: lb.add_listener(specs.listener("new", 82), pool="web"),
        "pool": lambda: lb.add_pool(specs.pool("new", "UDP")),
        "member": lambda: lb.add_member("web", web3),
        "monitor": lambda: lb.add_monitor("plain", specs.monitor()),
        "batch": lambda: lb.set_members("web", specs.member(world.web1), web3),
    }
    rolled_back(calls[kind])


def test_a_create_that_fails_validation_keeps_no_port_but_the_users_own(
    cloud: Cloud, world: World
) -> None:
    """Octavia looks at the listeners only after the provider has made the VIP port."""
    own = cloud.port("mine", world.front, fixed_ips=[{"subnet_id": world.front.v4.id}])
    before = cloud.ports(world.front)
    twins = specs.listener("one"), specs.listener("two")

    for fields in {"vip_port_id": own["id"]}, {}:
        with pytest.raises(ApiError):
            cloud.load_balancer(world.front.v4, *twins, **fields)

    eventually(lambda: cloud.ports(world.front), before)
    cloud.neutron.delete(f"ports/{own['id']}")


def test_the_next_call_works(world: World, lb: LoadBalancer, rolled_back: Check) -> None:
    def add() -> None:
        lb.add_listener(specs.listener("again", 83), pool="plain")

    rolled_back(add)
    reaches(lb.vip, source=world.near, port=83)

    add()
    reaches(lb.vip, world.web3, source=world.near, port=83)


def test_the_provider_can_watch_this_octavias_transaction(
    world: World, lb: LoadBalancer, rolled_back: Check
) -> None:
    """It relies on Octavia's insides, and its slower way would pass the other tests too."""
    rolled_back(lambda: lb.set_members("web", specs.member(world.web1)))

    log = "".join(each.read_text() for each in LOGS.glob("octavia-api*.log"))
    assert f"members of pool {lb.id_of('web')} failed to commit, and is dropped" in log
    assert "in this Octavia, so calls take a little longer" not in log
