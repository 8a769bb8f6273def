"""Routing among several projects' subnets, and the switches and routers that a row is kept off."""

import itertools
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ovn_lb_provider.model.member import Member
from ovn_lb_provider.network.prefixes import best
from ovn_lb_provider.network.reach import Reach
from ovn_lb_provider.network.routes import RouteEnd
from ovn_lb_provider.network.topology import Interface, Place, Route, Topology

# By subnet: its switch and its range. Only "front" is ours. The VIP's range is "twin"'s too.
SUBNETS = {
    "front": ("Front", "10.0.0"),
    "shared": ("Shared", "10.5.0"),
    "second": ("Shared", "10.6.0"),
    "theirs": ("Theirs", "10.7.0"),
    "twin": ("Twin", "10.0.0"),
    "public": ("Public", "172.24.4"),
}
VIP, FRONT = "10.0.0.100", Place("front", "Front")
HOSTS = {"ours": 2, "A": 3, "B": 4, "C": 5}


def address(router, subnet):
    return f"{SUBNETS[subnet][1]}.{HOSTS.get(router, 254)}"


def town(plugs, gateways=None, routes=()):
    """``plugs`` are each router's subnets. ``gateways`` are the subnets' routers, or None.

    ``routes`` are static routes to the VIP's range: the router, the next router, and their subnet.
    """
    interfaces = tuple(
        Interface(
            router, SUBNETS[id][0], frozenset({id}), (f"{address(router, id)}/24",), id == "public"
        )
        for router, ids in plugs.items()
        for id in ids.split()
    )
    used = {"front", *(gateways or ()), *(id for ids in plugs.values() for id in ids.split())}
    hosts = {id: [Route(f"{SUBNETS[id][1]}.0/24", None, SUBNETS[id][0])] for id in used}
    for id, router in (gateways or {}).items():
        hosts[id] += [Route("0.0.0.0/0", address(router, id), SUBNETS[id][0])] if router else []
    static = {
        router: (
            *(Route("10.0.0.0/24", address(to, on)) for at, to, on in routes if at == router),
            *([Route("0.0.0.0/0", "172.24.4.1", external=True)] if "public" in ids else []),
        )
        for router, ids in plugs.items()
    }
    return Topology(
        vips={VIP: FRONT},
        subnets={id: SUBNETS[id][0] for id in used},
        switches=frozenset(SUBNETS[id][0] for id in used),
        provider_switches=frozenset({"Public"}),
        routers=frozenset(plugs),
        interfaces=interfaces,
        static_routes=static,
        host_routes={id: tuple(each) for id, each in hosts.items()},
        foreign=frozenset(used - {"front"}),
    )


OURS = {"ours": "front shared"}
TO_US = ("A", "ours", "shared")
MEMBERS = [Member("m", "10.0.0.11", 80, "front")]


@pytest.mark.parametrize(
    ("topology", "fate"),
    [
        (town(OURS | {"A": "shared"}, routes=[TO_US]), RouteEnd.ARRIVES),
        (town(OURS | {"A": "shared"}), RouteEnd.DROPPED),
        (town(OURS | {"A": "shared public"}), RouteEnd.ELSEWHERE),
        (town(OURS | {"A": "shared twin"}, routes=[TO_US]), RouteEnd.ELSEWHERE),
        (town(OURS | {"A": "shared"}, routes=[("A", "a firewall", "shared")]), RouteEnd.ELSEWHERE),
        (
            town(
                {"A": "shared", "B": "shared"}, routes=[("A", "B", "shared"), ("B", "A", "shared")]
            ),
            RouteEnd.DROPPED,
        ),
    ],
    ids=["a route", "none", "the default", "its own network first", "out of OVN", "a loop"],
)
def test_where_another_projects_router_sends_the_vip(topology, fate):
    assert Reach(topology).from_router("A", VIP, FRONT) is fate


@pytest.mark.parametrize(
    ("other", "fate"), [("twin", RouteEnd.ELSEWHERE), ("theirs", RouteEnd.ARRIVES)]
)
def test_every_one_of_equal_routes_is_followed(other, fate):
    for routes in itertools.permutations([TO_US, ("A", "B", "shared")]):
        reach = Reach(town(OURS | {"A": "shared", "B": f"shared {other}"}, {"shared": "A"}, routes))
        assert reach.from_router("A", VIP, FRONT) is fate
        assert reach.passes("shared", VIP) == {"A", "B", "ours"}


@pytest.mark.parametrize(
    ("way_out", "fate"), [("ours", RouteEnd.ARRIVES), ("a firewall", RouteEnd.ELSEWHERE)]
)
def test_every_router_of_a_loop_has_the_loops_way_out(way_out, fate):
    hops = [("A", "B"), ("B", "C"), ("C", "A"), ("B", way_out)]
    topology = town(OURS | dict.fromkeys("ABC", "shared"), routes=[(*x, "shared") for x in hops])
    for routers in itertools.permutations("ABC"):
        reach = Reach(topology)
        assert {reach.from_router(router, VIP, FRONT) for router in routers} == {fate}


@pytest.mark.parametrize(
    ("destination", "winners"),
    [
        ("10.0.0.100", ["host"]),
        ("10.0.0.7", ["connected"]),
        ("10.0.1.7", ["one", "other"]),
        ("11.0.0.1", []),
        ("::a00:64", ["IPv6"]),  # the same number as 10.0.0.100
    ],
)
def test_the_longest_prefix_wins_and_then_a_connected_network(destination, winners):
    routes = {
        Route("10.0.0.0/16", "10.5.0.3"): "one",
        Route("10.0.0.0/24", "10.5.0.3"): "static",
        Route("10.0.0.1/24", switch="Front"): "connected",
        Route("10.0.0.100", "10.5.0.3"): "host",
        Route("10.0.0.0/16", "10.5.0.4"): "other",
        Route("::/0", "fd00::1"): "IPv6",
    }
    assert [routes[route] for route in best(routes, destination)] == winners


@pytest.mark.parametrize(
    ("plugs", "second", "routes", "excluded"),
    [
        ({}, "ours", [], True),  # its gateway is no router's address
        ({"ours": "front shared second"}, "ours", [], False),
        ({"A": "second twin"}, "A", [], True),
        ({"A": "second"}, "A", [], True),
        ({"A": "second shared"}, "A", [TO_US], False),
        ({}, None, [], False),
    ],
    ids=["on no router", "on ours", "led elsewhere", "led nowhere", "led to us", "no gateway"],
)
def test_a_switch_is_joined_only_if_each_of_its_subnets_leads_to_the_vip(
    plugs, second, routes, excluded
):
    topology = town(OURS | plugs, {"shared": "ours", "second": second}, routes)
    assert ("Shared" in Reach(topology).excluded(MEMBERS)) == excluded


@pytest.mark.parametrize(("switch", "excluded"), [("Public", False), ("Twin", True)])
def test_a_floating_ip_takes_nothing_from_the_shared_network_of_its_vip(switch, excluded):
    topology = replace(
        town({"A": "shared public", "ours": "shared"}, {"shared": "A"}),
        vips={"10.5.0.100": Place("shared", "Shared")},
        floating_ips={"172.24.4.100": Place(switch.lower(), switch)},
    )
    assert ("Shared" in Reach(topology).excluded([])) == excluded


@st.composite
def towns(draw):
    extras = st.sampled_from(["", "theirs", "twin", "second", "public", "twin public"])
    plugs = OURS | {router: f"shared {draw(extras)}" for router in "ABC"}
    hops = [(at, to, "shared") for at, to in itertools.permutations(plugs, 2)]
    gateways = {id: draw(st.sampled_from([None, *plugs])) for id in ("shared", "second", "theirs")}
    return town(plugs, gateways, draw(st.lists(st.sampled_from(hops), unique=True)))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(towns(), st.randoms(use_true_random=False))
def test_no_answer_depends_on_the_order_of_routes_or_of_questions(topology, chance):
    def shuffled(items):
        return tuple(chance.sample(list(items), len(items)))

    def answers(topology):
        reach = Reach(topology)
        fates = {x: reach.from_router(x, VIP, FRONT) for x in shuffled(sorted(topology.routers))}
        return fates, reach.passes("shared", VIP), reach.peers(), reach.excluded(MEMBERS)

    reordered = replace(
        topology,
        interfaces=shuffled(topology.interfaces),
        static_routes={id: shuffled(each) for id, each in topology.static_routes.items()},
        host_routes={id: shuffled(each) for id, each in topology.host_routes.items()},
    )
    assert answers(reordered) == answers(topology)
