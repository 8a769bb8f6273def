"""Projects that share networks: whose ports we make, and whose switches and routers we use."""

import pytest

from .harness import wait
from .harness.layout import mappings
from .harness.neutron import NEIGHBOUR, OPERATOR, PROJECT, names
from .harness.octavia_models import service
from .harness.status import Status


@pytest.fixture
def shared(neutron):
    return neutron.network("10.5.0.0/24", project_id=OPERATOR)


@pytest.fixture
def public(neutron):
    return neutron.network("172.24.4.0/24", physical="public")


@pytest.fixture
def theirs(neutron):
    return neutron.network("10.6.0.0/24", project_id=NEIGHBOUR)


def owner(neutron, lb):
    return neutron.port(lb.vip_port_id)["device_owner"]


@pytest.mark.parametrize("cidr", ["10.6.0.0/24", "8.8.8.0/24"], ids=["their own", "the internet"])
def test_a_vip_does_not_capture_a_neighbours_traffic(
    api, ovn, neutron, routing, shared, public, theirs, cidr
):
    decoy = neutron.network(cidr)
    ours, other = routing.router(shared, decoy), routing.router(shared, theirs)
    routing.set_gateway(other, public)

    lb = api.create_lb(decoy, service(neutron.server(shared)))

    assert ovn.attachments(lb) == names(decoy, shared, ours)
    assert other.nb_name not in ovn.row(lb).external_ids["lr_ref"]


def test_nor_does_an_additional_vip(api, ovn, neutron, routing, shared, theirs):
    front = neutron.network("10.0.0.0/24")
    decoy = neutron.subnet(front, "10.6.0.0/24")
    other = routing.router(front, theirs)
    lb = api.create_lb(front, service(neutron.server(front)), additional=[decoy])
    assert not ovn.attachments(lb) & names(other, theirs)


def test_nor_one_whose_port_is_deleted(
    cloud, api, ovn, neutron, routing, front, front6, shared, public
):
    other = routing.router(shared)
    routing.set_gateway(other, public)
    lb = api.create_lb(front6, service(neutron.server(shared)), additional=[front])
    neutron.delete_port(lb.additional_vips[0]["port_id"])

    cloud.configure()  # a worker that has never seen the port
    api.update(lb, name="again")

    assert ovn.attachments(lb) == names(front)


def test_nor_does_a_floating_ip_from_the_tenants_own_external_network(
    api, ovn, neutron, routing, agent, shared, public, theirs
):
    other, ours = routing.router(shared, theirs), routing.router(shared)
    routing.set_gateway(other, public)
    routing.set_gateway(ours, neutron.network("172.24.0.0/24"))
    lb = api.create_lb(shared, service(neutron.server(shared)))
    assert names(other, theirs) <= ovn.attachments(lb)

    routing.associate(ours, lb.vip_port_id)

    wait.becomes(lambda: ovn.attachments(lb), names(ours))


def test_a_member_on_an_unrouted_subnet_opens_no_way_to_its_network(api, ovn, neutron, shared):
    unrouted, decoy = neutron.subnet(shared, "fd05::/64"), neutron.network("10.5.0.0/24")
    lb = api.create_lb(
        decoy, service(neutron.server(unrouted)), additional=[neutron.subnet(decoy, "fd06::/64")]
    )
    assert ovn.attachments(lb) == names(decoy)


@pytest.mark.slow
def test_the_agent_does_not_undo_what_a_sync_made_of_new_host_routes(
    cloud, api, ovn, routing, agent, front, shared
):
    routing.router(shared)
    ours = routing.router(shared, front)
    lb = api.create_lb(front)
    wait.quiet(cloud.neutron_api.count, 1)
    shared.host_routes.append(
        {"destination": "10.0.0.0/24", "nexthop": routing.address(ours, shared)}
    )

    cloud.sync()

    wait.stays(lambda: ovn.attachments(lb), names(front, shared, ours), 1.5)


def test_a_shared_switch_whose_gateway_leads_elsewhere_is_left_out(
    api, ovn, neutron, routing, front, shared, public
):
    routing.set_gateway(routing.router(shared), public)
    ours = routing.router(front, shared)
    assert ovn.attachments(api.create_lb(front, service(neutron.server(shared)))) == names(
        front, ours
    )


@pytest.mark.parametrize("is_their_gateway", [False, True])
def test_a_router_that_is_only_a_guest_on_a_shared_network_is_its_projects_own(
    api, ovn, neutron, routing, front, front6, shared, is_their_gateway
):
    landlord = None if is_their_gateway else routing.router(shared)
    ours = routing.router(front, shared)
    if landlord:
        routing.add_route(landlord, "10.0.0.0/24", routing.address(ours, shared))
    routing.set_gateway(ours, neutron.network("2001:db8::/64", physical="public"))

    lb = api.create_lb(front, service(neutron.server(front)), additional=[front6])

    assert (ours.nb_name in ovn.attachments(lb)) != is_their_gateway


def test_of_a_shared_networks_routers_only_its_gateway_answers_for_a_public_vip(
    api, ovn, neutron, routing, front, shared, public
):
    gateway, guest = routing.router(shared), routing.router(shared, front)
    for router in gateway, guest:
        routing.set_gateway(router, public)

    lb = api.create_lb(public, service(neutron.server(shared)))

    assert ovn.attachments(lb) == names(shared, gateway)


def test_a_neighbour_who_starts_to_use_the_address_gets_it_back(
    api, ovn, neutron, routing, agent, front, shared
):
    routing.router(shared, front)
    other = routing.router(shared)
    lb = api.create_lb(front, service(neutron.server(shared)))
    assert other.nb_name in ovn.attachments(lb)

    twin = neutron.network("10.0.0.0/24", project_id=NEIGHBOUR)
    routing.plug(other, twin)

    wait.becomes(lambda: ovn.attachments(lb) & names(other, twin), set())


def test_a_neighbour_who_adds_a_route_to_the_vip_is_served(
    api, ovn, neutron, routing, agent, front, shared, theirs
):
    ours, other = routing.router(shared, front), routing.router(shared, theirs)
    lb = api.create_lb(front, service(neutron.server(front)))
    assert ovn.attachments(lb) == names(front, shared, ours)

    routing.add_route(other, "10.0.0.0/24", routing.address(ours, shared))

    wait.becomes(lambda: ovn.attachments(lb), names(front, shared, theirs, ours, other))


def test_so_is_a_shared_network_whose_gateway_gets_that_route(
    api, ovn, routing, agent, front, shared
):
    gateway, ours = routing.router(shared), routing.router(shared, front)
    lb = api.create_lb(front)
    assert ovn.attachments(lb) == names(front, ours)

    routing.add_route(gateway, "10.0.0.0/24", routing.address(ours, shared))

    wait.becomes(lambda: ovn.attachments(lb), names(front, shared, ours, gateway))


def test_a_shared_network_reaches_a_public_vip_through_its_own_gateway(
    api, ovn, neutron, routing, back, shared, public
):
    gateway, ours = routing.router(shared), routing.router(shared, back)
    for router in gateway, ours:
        routing.set_gateway(router, public)
    assert ovn.attachments(api.create_lb(public, service(neutron.server(back)))) == names(
        back, ours
    )


def test_a_router_that_cannot_reach_the_members_does_not_answer_for_a_shared_vip(
    api, ovn, neutron, routing, back, shared, theirs
):
    ours, _ = routing.router(shared, back), routing.router(shared, theirs)
    lb = api.create_lb(shared, service(neutron.server(back)))
    assert ovn.attachments(lb) == names(shared, back, ours)


def test_an_operators_networks_and_router_all_serve(api, ovn, neutron, routing, shared, public):
    other = neutron.network("10.7.0.0/24", project_id=OPERATOR)
    router = routing.router(shared, other)
    routing.set_gateway(router, public)
    for subnet in shared, public:
        lb = api.create_lb(subnet, service(neutron.server(shared)))
        assert ovn.attachments(lb) == names(shared, other, router)


def test_every_vips_family_and_router_counts(api, ovn, routing, front, front6, back):
    router = routing.router(front, back)
    lb = api.create_lb(front6, additional=[front])
    assert ovn.attachments(lb) == names(front, back, router)


def test_a_vip_port_has_an_owner_only_where_that_is_harmless(api, ovn, neutron, front, public):
    assert owner(neutron, api.create_lb(front)) == "ovn-lb:vip"
    lb = api.create_lb(public)
    assert (owner(neutron, lb), neutron.port(lb.vip_port_id)["device_id"]) == ("", f"lb-{lb.id}")
    ovn.ignore_lsp_down(True)
    wait.becomes(lambda: owner(neutron, api.create_lb(front)), "")


@pytest.mark.parametrize("mender", ["sync", "start_agent"])
def test_an_owner_that_hides_a_vip_is_taken_away(cloud, api, neutron, public, mender):
    lb = api.create_lb(public)
    neutron.update_port(lb.vip_port_id, device_owner="ovn-lb:vip")
    assert "has an owner, which hides the VIP" in cloud.sync("--dry-run").out

    getattr(cloud, mender)()

    wait.becomes(lambda: owner(neutron, lb), "")
    assert cloud.sync("--dry-run").code == 0


@pytest.mark.slow
def test_a_deleted_vip_port_is_reported_and_the_rest_still_mended(cloud, api, ovn, neutron, front):
    lb = api.create_lb(front, service(neutron.server(front)))
    neutron.delete_port(lb.vip_port_id)
    gone = f"VIP port {lb.vip_port_id} has been deleted"
    assert gone in cloud.sync("--dry-run").out
    ovn.erase(lb)

    run = cloud.sync()

    assert (run.code != 0, gone in run.out, bool(ovn.rows(lb))) == (True, True, True)
    agent = cloud.start_agent(audit_interval=1)
    wait.until(lambda: gone in agent.log())


def test_each_project_has_a_probe_port_of_its_own(cloud, api, ovn, neutron, shared):
    server = neutron.server(shared, project_id=NEIGHBOUR)
    first = api.create_lb(shared, service(neutron.server(shared), monitor={}))
    second = api.create_lb(shared, service(server, monitor={}), project_id=NEIGHBOUR)
    ours, other = cloud.probe_ports()
    assert (ours["project_id"], other["project_id"]) == (PROJECT, NEIGHBOUR)
    assert (ours["name"], other["name"]) == (
        f"ovn-lb-hm-{shared.id}",
        f"{ours['name']}_{NEIGHBOUR}",
    )
    assert ovn.row(second).ip_port_mappings == mappings(other, server)

    api.delete(first)
    assert cloud.probe_ports() == [other]
    api.delete(second)
    assert cloud.probe_ports() == []


def test_a_probe_port_is_the_load_balancers_also_on_a_borrowed_vip_port(
    cloud, api, neutron, shared
):
    borrowed = neutron.server(shared, project_id=NEIGHBOUR, device_owner="", device_id="")
    lb = api.create_lb(shared, service(neutron.server(shared)), vip_port_id=borrowed.id)
    cloud.configure()  # a worker that has not seen it
    api.create_monitor(lb.pools[0])
    assert [port["project_id"] for port in cloud.probe_ports()] == [PROJECT]


@pytest.mark.parametrize("unseen", [False, True], ids=["seen", "while no agent ran"])
def test_a_probe_port_that_is_deleted_in_use_is_replaced(cloud, api, ovn, neutron, front, unseen):
    server = neutron.server(front)
    lb = api.create_lb(front, service(server, monitor={}))
    ovn.set_health("online", server)
    (old,) = cloud.probe_ports()
    if not unseen:
        cloud.start_agent()
        wait.quiet(cloud.neutron_api.count)

    with neutron.lock:
        neutron.delete_port(old["id"])
        neutron.server(front, old["fixed_ips"][0]["ip_address"])
    if unseen:
        cloud.start_agent()

    (new,) = wait.until(cloud.probe_ports)
    wait.becomes(lambda: ovn.row(lb).ip_port_mappings, mappings(new, server))


@pytest.mark.parametrize("second_is", ["on another router", "on no router"])
@pytest.mark.parametrize("added", ["before", "later"])
def test_a_second_subnet_of_a_neighbours_network_is_not_captured(
    cloud, api, ovn, neutron, routing, agent, front, shared, second_is, added
):
    ours = routing.router(shared, front)
    if added == "later":
        lb = api.create_lb(front, service(neutron.server(front)))
        wait.stays(lambda: ovn.attachments(lb), names(front, shared, ours), 1.5)

    second = neutron.subnet(shared, "10.8.0.0/24")
    if second_is == "on another router":
        routing.router(second, neutron.network("10.0.0.0/24", project_id=NEIGHBOUR))
    neutron.server(second, project_id=NEIGHBOUR)

    if added == "before":
        lb = api.create_lb(front, service(neutron.server(front)))
        assert ovn.attachments(lb) == names(front, ours)
    wait.becomes(lambda: ovn.attachments(lb), names(front, ours), timeout=15)
    assert "one of its subnets routes a VIP elsewhere" in Status(cloud, "show", lb.id).out
