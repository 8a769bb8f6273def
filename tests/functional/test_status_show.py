"""``octavia-ovn-status show``: each reason for getting no traffic, and each disagreement."""

import pytest

from .harness import wait
from .harness.neutron import OPERATOR
from .harness.octavia_models import member, service
from .harness.status import Status


@pytest.fixture
def bind(ovn):
    return ovn.bind


def nodes(run):
    def walk(node):
        yield node["id"], node
        for child in node["children"]:
            yield from walk(child)

    return dict(walk(run.json["loadbalancer"]))


def show(cloud, lb, **options):
    return Status(cloud, "show", lb.id, "--format", "json", **options)


def reasons(cloud, lb, **options):
    found = nodes(show(cloud, lb, **options))
    return [found[each.id]["no_traffic_because"] for each in lb.members]


def test_a_healthy_load_balancer_is_shown_whole(cloud, api, ovn, front, back, router, bind):
    server = cloud.neutron.server(back)
    lb = api.create_lb(front, service(server, monitor={}))
    fip = cloud.expose(lb, router)
    api.update(lb, name="shop")
    bind(server)
    ovn.set_health("online", server)
    writes = ovn.writes()

    run = Status(cloud, "show", "shop")

    def views(text):
        (line,) = [each for each in run.out.splitlines() if text in each]
        return line.split()[:3]

    assert (run.code, "!" in run.out, "no traffic" in run.out) == (0, False, False), run.out
    assert views(lb.members[0].id) == ["ACTIVE/ONLINE", "ONLINE", "online"]
    assert views(f"vip {lb.vip_address}") == ["present", "present", "-"]
    assert views(fip.address) == ["-", "present", "-"]
    assert views(router.id) == views(back.network_id) == ["-", "tcp", "-"]
    assert ovn.writes() == writes


def test_why_each_member_gets_no_traffic(cloud, api, ovn, neutron, front, back, bind):
    cloud.routing.router(front)
    good, disabled, deleted, down, unbound, failing = servers = neutron.servers(front, 6)
    cut_off = neutron.server(back)
    members = [member(each, admin_state_up=each is not disabled) for each in (*servers, cut_off)]
    lb = api.create_lb(front, service(*members, monitor={}))
    bind(good, failing, cut_off)
    ovn.set_health("offline", failing)
    neutron.delete_port(deleted.id)
    neutron.update_port(down.id, admin_state_up=False)

    assert reasons(cloud, lb) == [
        [],
        ["it is disabled"],
        ["no port has its address"],
        [f"its port {down.id} is disabled"],
        [f"its port {unbound.id} is not bound to a host"],
        ["its probe is failing"],
        ["its subnet is on no router"],
    ]


def test_reasons_that_lie_with_a_parent(cloud, api, front):
    server = cloud.neutron.server(front)
    lb = api.create_lb(
        front, service(server), service(server, ports=(81,)), service(server, ports=())
    )
    api.update(lb.pools[0], admin_state_up=False)
    api.update(lb.listeners[1], admin_state_up=False)
    api.update(lb, admin_state_up=False)

    assert reasons(cloud, lb) == [
        [each, "the load balancer is disabled"]
        for each in (
            "its pool is disabled",
            "its listener is disabled",
            "no listener uses its pool",
        )
    ]


def test_a_draining_member_and_a_backup_that_is_not_needed(cloud, api, front, router, bind):
    bind(*(servers := cloud.neutron.servers(front, 3)))
    members = servers[0], member(servers[1], weight=0), member(servers[2], backup=True)
    lb = api.create_lb(front, service(*members))

    assert reasons(cloud, lb) == [
        [],
        ["its weight is 0, so it is draining"],
        ["it is a backup, and another member is up"],
    ]


def test_a_member_of_an_ip_version_that_no_vip_has(cloud, api, front):
    lb = api.create_lb(front, service(cloud.neutron.server(front)))
    cloud.octavia.write(lb.members[0].id, address="fd00::5")
    assert reasons(cloud, lb) == [["no VIP has its IP version"]]


def test_a_router_that_the_rows_are_not_on(cloud, api, routing, front, back, bind):
    bind(server := cloud.neutron.server(back))
    lb = api.create_lb(front, service(server))
    router = routing.router(front, back)  # and no agent runs

    run = show(cloud, lb)

    assert nodes(run)[lb.members[0].id]["no_traffic_because"] == [
        f"the load balancer is not attached to its router {router.id}"
    ]
    assert (run.code, nodes(run)[router.id]["nb"]) == (1, None)
    assert nodes(run)[router.id]["disagreements"] == [f"it is not attached to router {router.id}"]


def test_each_disagreement_is_marked_on_its_object(cloud, api, ovn, front, router, bind):
    bind(*(servers := cloud.neutron.servers(front, 4)))
    lb = api.create_lb(front, service(*servers, monitor={}))
    right, unreported, stale, missing = lb.members
    ovn.set_health("offline", servers[1])
    cloud.octavia.write(stale.id, operating_status="ERROR")
    cloud.octavia.write(missing.id, protocol_port=9)

    found = nodes(show(cloud, lb))

    assert found[right.id]["disagreements"] == []
    assert "its probe says offline, but NB says ONLINE" in found[unreported.id]["disagreements"][0]
    assert found[stale.id]["disagreements"] == ["Octavia says ERROR, but NB says ONLINE"]
    assert found[missing.id]["no_traffic_because"] == ["OVN does not list it as a backend"]
    marked = [line for line in Status(cloud, "show", lb.id).out.splitlines() if line[0] == "!"]
    assert [line.split()[-1] for line in marked] == [unreported.id, stale.id, missing.id]


def test_a_tenants_name_cannot_drive_the_terminal(cloud, api, front):
    name = "\x1b[2J\nok\u202e"
    lb = api.create_lb(front, name=name)
    out = Status(cloud, "show", name).out
    assert r"\x1b[2J\nok\u202e" in out
    assert out.replace("\n", "").isprintable()
    assert nodes(show(cloud, lb))[lb.id]["name"] == name


def test_what_is_out_of_reach_is_named_and_the_rest_shown(cloud, api, front, tmp_path):
    lb = api.create_lb(front, service(cloud.neutron.server(front)))
    run = show(cloud, lb, request_timeout=3, ovn_sb_connection=f"unix:{tmp_path}/none")
    assert (run.code, nodes(run)[lb.members[0].id]["nb"]) == (1, "NO_MONITOR")
    assert "Southbound database is unreachable" in run.json["unavailable"][0]


def test_an_unknown_or_ambiguous_name_is_one_line(cloud, api, front):
    twins = [api.create_lb(front, name="twin") for _ in range(2)]
    unknown, ambiguous = Status(cloud, "show", "nobody"), Status(cloud, "show", "twin")
    assert [(run.code, run.out, run.err.count("\n")) for run in (unknown, ambiguous)] == [
        (2, "", 1)
    ] * 2
    assert all(lb.id in ambiguous.err for lb in twins)


def test_a_load_balancer_is_found_by_any_of_its_addresses(cloud, api, front, front6, router):
    api.create_lb(front)
    lb = api.create_lb(front, additional=[front6])
    fip = cloud.routing.associate(router, lb.vip_port_id)  # and no agent runs
    spelled_out = lb.additional_vips[0]["ip_address"].upper().replace("::", ":0::")
    for address in lb.vip_address, spelled_out, fip.address:
        assert (
            Status(cloud, "show", address, "--format", "json").json["loadbalancer"]["id"] == lb.id
        )
    assert Status(cloud, "show", "10.9.9.9").code == 2


def test_a_deleted_vip_port_is_marked_on_its_vip(cloud, api, front):
    lb = api.create_lb(front)
    cloud.neutron.delete_port(lb.vip_port_id)
    run = show(cloud, lb)
    assert (run.code, "has been deleted" in nodes(run)[lb.vip_port_id]["disagreements"][0]) == (
        1,
        True,
    )


def test_reasons_that_lie_with_the_routers(cloud, api, neutron, routing, front, back, bind):
    bind(near := neutron.server(front), far := neutron.server(back))
    public = neutron.network("172.24.4.0/24", physical="public")
    lb, exposed = (api.create_lb(each, service(near, far)) for each in (front, public))
    assert reasons(cloud, lb) == [[f"the VIP's subnet {front.id} is on no router"]] * 2

    first, second = routing.router(front), routing.router(back)
    cloud.sync()
    behind = f"it is behind router {second.id}, and the VIP behind router {first.id}"
    assert reasons(cloud, lb) == [[], [behind]]
    assert reasons(cloud, exposed)[0] == [
        f"its router {first.id} has no gateway on the VIP's network"
    ]

    for router in first, second:
        routing.set_gateway(router, public)
    assert all("answers for the VIP too" in each for (each,) in reasons(cloud, exposed))


def test_reasons_that_lie_with_security_groups(cloud, api, neutron, front, router, bind):
    group = neutron.security_group
    web = {"protocol": "tcp", "port_range_min": 8000, "port_range_max": 8080}
    nobody = ["its security groups admit nobody on TCP port 8080"]
    cases = [
        ([group(), group(web)], []),
        ([group({"protocol": "6"})], []),
        ([group({"remote_group_id": "peers"})], []),
        (["hidden from us"], []),
        ([], nobody),
        ([group(web | {"port_range_max": 8079}, {"protocol": "udp"})], nobody),
        ([group({"ethertype": "IPv6"}, {"direction": "egress"})], nobody),
        (
            [group(web, stateful=False)],
            ["its security groups are stateless, and OVN balances only tracked connections"],
        ),
    ]
    bind(*(servers := [neutron.server(front, security_groups=groups) for groups, _ in cases]))
    bind(unfiltered := neutron.server(front, security_groups=[], port_security_enabled=False))
    lb = api.create_lb(front, service(*servers, unfiltered))
    assert reasons(cloud, lb) == [*(expected for _, expected in cases), []]

    cloud.expose(lb, router)
    assert "so no outside client" in reasons(cloud, lb)[2][0]


def test_another_projects_router_on_a_members_subnet_is_no_reason(
    cloud, api, neutron, routing, front, bind
):
    shared, public = (
        neutron.network("10.5.0.0/24"),
        neutron.network("172.24.4.0/24", physical="public"),
    )
    theirs = neutron.network("10.6.0.0/24", project_id=OPERATOR)
    for router in routing.router(shared, front), routing.router(shared, theirs):
        routing.set_gateway(router, public)
    bind(server := neutron.server(shared))
    for subnet in front, public:
        assert reasons(cloud, api.create_lb(subnet, service(server))) == [[]]


def test_a_floating_ip_on_a_router_that_leads_to_no_member(cloud, api, neutron, routing, back):
    shared = neutron.network("10.5.0.0/24", project_id=OPERATOR)
    theirs, ours = routing.router(shared), routing.router(shared, back)
    lb = api.create_lb(shared, service(neutron.server(back)))
    dead, live = (routing.associate(each, lb.vip_port_id) for each in (theirs, ours))

    found = nodes(show(cloud, lb))

    assert f"it is on router {theirs.id}" in found[dead.address]["no_traffic_because"][0]
    assert found[live.address]["no_traffic_because"] == []


def test_a_router_with_several_gateway_ports(cloud, api, neutron, routing, front, router, bind):
    server = neutron.server(front)
    bind(server)
    lb = api.create_lb(front, service(server))
    routing.set_gateway(router, neutron.network("192.0.2.0/24", physical="one"))
    assert reasons(cloud, lb) == [[]]

    routing.set_gateway(router, neutron.network("198.51.100.0/24", physical="two"))

    assert reasons(cloud, lb) == [[]]
    (note,) = nodes(show(cloud, lb))[router.id]["notes"]
    assert note.startswith("it has several gateway ports")
    assert Status(cloud, "list").code == 0


@pytest.mark.parametrize(
    ("rule", "noted"),
    [
        ({"remote_group_id": "own"}, True),
        ({"remote_ip_prefix": "10.0.0.64/26"}, True),
        ({"remote_group_id": "open"}, False),
        ({"remote_ip_prefix": "10.0.0.0/24"}, False),
        ({"remote_ip_prefix": "192.0.2.0/24"}, False),
    ],
)
def test_a_member_that_cannot_call_itself(cloud, api, neutron, front, router, bind, rule, noted):
    server = neutron.server(
        front, "10.0.0.70", security_groups=[neutron.security_group(rule, id="own")]
    )
    bind(server)
    lb = api.create_lb(front, service(server))

    node, listed = nodes(show(cloud, lb))[lb.members[0].id], Status(cloud, "list").out

    phrase = f"the packet arrives from {lb.vip_address}"
    assert (phrase in "".join(node["notes"]), phrase in listed) == (noted, noted)
    assert node["no_traffic_because"] == []


def test_a_port_forwarding_to_the_vip(cloud, api, neutron, routing, front, router, bind):
    server = neutron.server(front)
    bind(server)
    aimed_at, other = (
        api.create_lb(front, service(server), vip_address=f"10.0.0.{host}") for host in (99, 98)
    )
    routing.forward_port(router, front)

    assert "only once" in nodes(show(cloud, aimed_at))["172.24.9.9:2222"]["no_traffic_because"][0]
    listed = Status(cloud, "list").out
    assert ("port forwarding 172.24.9.9:2222: " in listed, other.id in listed) == (True, False)


def test_bare_metal_is_blamed_only_under_a_monitor(cloud, api, ovn, neutron, front, router, agent):
    server = neutron.server(front, **{"binding:vnic_type": "baremetal"})
    lb = api.create_lb(front, service(server))
    assert reasons(cloud, lb) == [[]]

    with cloud.neutron_api.fault("fail", path="/ports", times=1):  # or the call would be refused
        api.create_monitor(lb.pools[0])
    ovn.set_health("offline", server)

    wait.until(lambda: "is a bare-metal one" in "".join(reasons(cloud, lb)[0]))


@pytest.mark.parametrize("gateway_has_it", [True, False])
def test_a_floating_ip_that_replies_do_not_pass(
    cloud, api, neutron, routing, front, gateway_has_it
):
    gateway, other = routing.router(front), routing.router(front)
    lb = api.create_lb(front, service(neutron.server(front)))
    fip = cloud.expose(lb, gateway if gateway_has_it else other)

    found = nodes(show(cloud, lb))[fip.address]["no_traffic_because"]

    astray = [f"it is on router {other.id}, but the members reply through another"]
    assert found == ([] if gateway_has_it else astray)


def test_a_public_vip_whose_router_the_replies_do_not_pass(
    cloud, api, neutron, routing, back, bind
):
    public, server = neutron.network("192.0.2.0/24", physical="public"), neutron.server(back)
    bind(server)
    gateway, other = routing.router(back), routing.router(back)
    routing.delete_router(gateway)
    routing.set_gateway(other, public)
    lb = api.create_lb(public, service(server))

    why = f"router {other.id} answers for the VIP, but is not its subnet's gateway"
    assert reasons(cloud, lb) == [[why]]
