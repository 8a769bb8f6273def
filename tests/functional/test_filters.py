"""allowed_cidrs: the rules are there whenever, and wherever, a listener can be reached."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from octavia_lib.api.drivers import exceptions

from .harness import ovsdb, wait
from .harness.filters import Rows, admitting
from .harness.neutron import names
from .harness.octavia_models import service
from .harness.status import Status

FRIEND, STRANGER = "192.0.2.7", "198.51.100.7"
FRIENDS, STRANGERS = ["192.0.2.0/24"], ["198.51.100.0/24"]
LISTS = "ovn-lb-provider:allowed_cidrs"
TRANSLATION = "acl_ct_translation"


@pytest.fixture(autouse=True)
def accepted(cloud):
    """Only the API worker has the option: the agent must need none."""
    cloud.configure(accept_allowed_cidrs=True)


def filtered(*members, cidrs=FRIENDS, **fields):
    described = service(*members, **fields)
    described["listeners"][0]["allowed_cidrs"] = cidrs
    return described


@pytest.fixture
def server(neutron, back):
    return neutron.server(back)


@pytest.fixture
def everywhere(front, back, router):
    return names(front, back, router)


@pytest.fixture
def lb(api, front, router, server):
    return api.create_lb(front, filtered(server, ports=(80, 81)))


def who(ovn, port=80):
    """Return where the friend gets in, and where the stranger does."""
    rows = Rows(ovn)
    return rows.admitting(FRIEND, port), rows.admitting(STRANGER, port)


def refused(text):
    return pytest.raises(
        exceptions.UnsupportedOptionError, check=lambda error: text in error.user_fault_string
    )


def add_policy(ovn, router, action, priority):
    policy = {"priority": priority, "match": "ip4", "action": action}
    ovn.nb.transact(
        ovsdb.insert("Logical_Router_Policy", policy),
        ovsdb.add("Logical_Router", "policies", [ovsdb.new("row")], name=router.nb_name),
    )


@pytest.mark.parametrize("protocol", ["TCP", "UDP", "SCTP"])
def test_one_transaction_makes_a_listener_with_its_filter(
    cloud, api, ovn, front, server, everywhere, protocol
):
    before = ovn.writes()

    api.create_lb(front, filtered(server, protocol=protocol, ports=(80, 81)))

    assert ovn.writes() == before + 1
    assert who(ovn) == (everywhere, set())
    assert who(ovn, 81) == (everywhere, everywhere)
    assert (cloud.sync().code, ovn.writes()) == (0, before + 1)


def test_a_list_is_set_changed_kept_and_removed(api, ovn, front, server, everywhere):
    lb = api.create_lb(front, service(server, monitor={}))
    (listener,), plain = lb.listeners, ovn.snapshot(lb)

    api.update(listener, allowed_cidrs=FRIENDS)
    assert who(ovn) == (everywhere, set())
    api.update(listener, allowed_cidrs=STRANGERS)
    for fields in {"name": "other"}, {"admin_state_up": False}, {"admin_state_up": True}:
        api.update(listener, **fields)
    assert who(ovn) == (set(), everywhere)
    wait.becomes(lambda: ovn.probes(server), {("tcp", 8080)})

    api.update(listener, allowed_cidrs=None)
    assert (ovn.snapshot(lb), ovn.annexes(lb), Rows(ovn).remains()) == (plain, [], [])


def test_a_list_without_an_ip_version_admits_nobody_there(api, ovn, neutron, front, front6, router):
    members = neutron.server(front), neutron.server(front6)
    lb = api.create_lb(front, filtered(*members, cidrs=["0.0.0.0/0"]), additional=[front6])
    assert admitting(ovn, STRANGER)
    assert not admitting(ovn, "2001:db8::1")

    api.update(lb.listeners[0], allowed_cidrs=["0.0.0.0/0", "2001:db8::/64"])
    assert admitting(ovn, "2001:db8::1")
    assert not admitting(ovn, "2001:db8:1::1")

    api.update(lb.listeners[0], allowed_cidrs=["0.0.0.0/1", "128.0.0.0/1", "::/0"])
    assert Rows(ovn).remains() == []


def test_the_filter_follows_networks_members_and_floating_ips(
    api, ovn, neutron, routing, agent, lb, router, everywhere
):
    third, public = neutron.network("10.2.0.0/24"), neutron.network("172.24.0.0/16", "physnet")
    routing.plug(router, third)
    routing.set_gateway(router, public)
    fip = routing.associate(router, lb.vip_port_id)
    api.create_member(lb.pools[0], neutron.server(third))

    wait.until(lambda: f"{fip.address}:80" in ovn.annexes(lb)[0].vips)
    wait.becomes(lambda: Rows(ovn).exempt(router), sorted(router.ports.values()))
    assert who(ovn) == (everywhere | names(third), set())


def test_no_row_that_another_provider_reads_serves_the_listener(ovn, lb):
    row, (twin,) = ovn.row(lb), ovn.annexes(lb)

    assert not any(lb.listeners[0].id in key for key in row.external_ids)
    assert (list(row.vips), list(twin.vips)) == ([f"{lb.vip_address}:81"], [f"{lb.vip_address}:80"])
    holders = ovn.nb.find("Logical_Switch") + ovn.nb.find("Logical_Router")
    assert not any(twin.uuid in each.load_balancer for each in holders)


def test_the_last_filter_on_a_router_takes_what_they_shared(
    api, ovn, front, router, server, lb, everywhere
):
    other = api.create_lb(front, filtered(server, ports=(90,)))

    api.delete(lb, cascade=True)
    assert who(ovn, 90) == (everywhere, set())
    assert Rows(ovn).exempt(router) == sorted(router.ports.values())

    api.delete(other.listeners[0])
    assert (Rows(ovn).remains(), ovn.annexes(other)) == ([], [])


def test_nothing_stays_of_a_deleted_router_or_network(
    ovn, neutron, routing, agent, lb, front, back, router
):
    routing.delete_router(router)
    neutron.delete_network(back)

    wait.becomes(lambda: len(ovn.nb.find("Port_Group")), 1)
    assert who(ovn) == (names(front), set())

    ovn.erase(lb)
    wait.becomes(lambda: Rows(ovn).remains(), [])


def test_racing_writers_on_one_router_leave_no_listener_open(
    cloud, api, ovn, agent, front, server, everywhere
):
    lbs = [api.create_lb(front, service(server, ports=(port,))) for port in range(80, 84)]

    def toggle(lb):
        chance, port = random.Random(lb.listeners[0].protocol_port), lb.listeners[0].protocol_port
        for _ in range(8):
            cidrs = chance.choice([None, FRIENDS])
            api.update(lb.listeners[0], allowed_cidrs=cidrs)
            assert who(ovn, port) == (everywhere, set() if cidrs else everywhere)
        api.update(lb.listeners[0], allowed_cidrs=None)

    with ThreadPoolExecutor() as pool:
        list(pool.map(toggle, lbs))
    assert Rows(ovn).remains() == []


EDITS = {
    "groups": lambda nb: [ovsdb.delete("Port_Group")],
    "groups' marks": lambda nb: [ovsdb.update("Port_Group", {"external_ids": {}})],
    "groups' ports": lambda nb: [ovsdb.update("Port_Group", {"ports": []})],
    "ACLs": lambda nb: [ovsdb.update("ACL", {"action": "allow"})],
    "ACLs' stage": lambda nb: [ovsdb.update("ACL", {"options": {"apply-after-lb": "true"}})],
    "policies": lambda nb: [ovsdb.update("Logical_Router", {"policies": []})],
    "anchors": lambda nb: [
        ovsdb.remove(
            "Logical_Switch",
            "ports",
            [x.uuid for x in nb.find("Logical_Switch_Port") if x.name.startswith("ovn-lb-")],
        )
    ],
    "anchors' marks": lambda nb: [
        ovsdb.update("Logical_Switch_Port", {"external_ids": {}}, enabled=False)
    ],
    "attachments": lambda nb: [ovsdb.update("Logical_Router", {"load_balancer_group": []})],
    "twins": lambda nb: [ovsdb.update("Load_Balancer_Group", {"load_balancer": []})],
}


def test_the_agent_undoes_an_operator_s_edits_at_once(ovn, agent, lb, everywhere):
    for name, edit in EDITS.items():
        before = ovn.writes()
        ovn.nb.transact(*edit(ovn.nb))

        wait.until(lambda before=before: ovn.writes() > before)
        assert who(ovn) == (everywhere, set()), name


def test_a_damaged_list_is_rebuilt(ovn, agent, lb, everywhere):
    ovn.edit(lb, put={LISTS: "[oops"})

    wait.until(lambda: FRIENDS[0] in ovn.row(lb).external_ids[LISTS])
    assert who(ovn) == (everywhere, set())


def test_a_listener_whose_list_was_erased_admits_nobody(cloud, api, ovn, lb, everywhere):
    ovn.edit(lb, drop=[LISTS])

    api.update(lb, name="other")

    assert who(ovn) == (set(), set())
    cloud.sync()
    assert who(ovn) == (everywhere, set())


@pytest.mark.parametrize("cause", ["option", "allow", "drop"])
def test_a_filter_that_would_leak_is_closed_until_the_cause_goes(
    cloud, api, ovn, octavia, front, router, server, lb, everywhere, cause
):
    add_policy(ovn, router, "drop", 3)
    assert "ok       filters" in Status(cloud, "check").out
    if cause == "option":
        ovn.nb.transact(ovsdb.add("NB_Global", "options", {TRANSLATION: "true"}))
    else:
        add_policy(ovn, router, cause, 2 if cause == "drop" else 100)
    try:
        assert f"{lb.id} may admit anybody" in Status(cloud, "check").out
        cloud.start_agent()

        wait.becomes(lambda: who(ovn), (set(), set()))
        wait.becomes(lambda: octavia.status(lb.listeners[0]), "ACTIVE/ERROR")
        assert who(ovn, 81) == (everywhere, everywhere)
        assert f"failure  filters      {lb.id} admits nobody" in Status(cloud, "check").out
        assert "closed to everyone" in Status(cloud, "list").out
        with refused("cannot enforce allowed_cidrs"):
            api.create_lb(front, filtered(server))
    finally:
        foreign = [x.uuid for x in ovn.nb.find("Logical_Router_Policy", match="ip4")]
        ovn.nb.transact(
            ovsdb.remove("NB_Global", "options", [TRANSLATION]),
            ovsdb.remove("Logical_Router", "policies", foreign),
        )

    wait.becomes(lambda: who(ovn), (everywhere, set()))
    wait.becomes(lambda: octavia.status(lb.listeners[0]), "ACTIVE/ONLINE")


@pytest.mark.own_ovn
@pytest.mark.parametrize("how", ["online", "offline", "before the agent starts"])
def test_a_restore_from_before_the_list_is_closed(cloud, api, ovn, front, server, everywhere, how):
    lb = api.create_lb(front, service(server, ports=(80, 81)))
    backup = ovn.nb.back_up()
    api.update(lb.listeners[0], allowed_cidrs=FRIENDS)
    api.delete(lb.listeners[1])
    api.create_listener(lb, protocol_port=81, allowed_cidrs=FRIENDS)
    if how != "before the agent starts":
        cloud.start_agent(audit="off")

    ovn.nb.restore(backup, online=how == "online")
    if how == "before the agent starts":
        assert who(ovn) == (everywhere, everywhere)
        cloud.start_agent(audit="off")

    for port in 80, 81:
        wait.becomes(lambda port=port: who(ovn, port), (everywhere, set()))


def test_an_update_of_anything_applies_a_list_that_the_rows_lack(
    api, ovn, octavia, front, server, everywhere
):
    lb = api.create_lb(front, service(server))
    octavia.write(lb.listeners[0].id, allowed_cidrs=FRIENDS)

    api.update(lb.listeners[0], name="other")

    assert who(ovn) == (everywhere, set())


def test_a_list_takes_effect_although_its_update_fails(
    cloud, api, ovn, octavia, front, server, everywhere
):
    cloud.configure(accept_allowed_cidrs=True, operation_timeout=1)
    lb = api.create_lb(front, service(server, monitor={}))
    ovn.edit(lb, "ip_port_mappings", drop=[server.address])  # so the update needs Neutron
    cloud.neutron_api.close()

    api.update(lb.listeners[0], allowed_cidrs=FRIENDS)

    assert octavia.status(lb.listeners[0]).startswith("ERROR")
    wait.becomes(lambda: who(ovn), (everywhere, set()))


def test_rules_whose_rows_went_unseen_are_removed(cloud, ovn, lb):
    ovn.nb.transact(ovsdb.delete("Load_Balancer"))

    cloud.start_agent()

    wait.becomes(lambda: Rows(ovn).remains(), [])


@pytest.mark.parametrize("count", [1, 7])
def test_a_listener_that_octavia_fails_to_list_is_closed_too(
    cloud, api, ovn, octavia, front, server, everywhere, count
):
    listeners = [api.create_lb(front, service(server)).listeners[0] for _ in range(count)]
    for listener in listeners:
        octavia.write(listener.id, allowed_cidrs=FRIENDS)
        cloud.octavia_rest.unlisted.add(listener.id)

    agent = cloud.start_agent(operation_timeout=2)
    if count > 1:
        wait.until(lambda: "did not list the listeners" in agent.log())
        cloud.octavia_rest.unlisted.clear()

    wait.becomes(lambda: who(ovn), (everywhere, set()))


def test_a_costly_list_is_refused_with_its_figure(cloud, api, ovn, lb, everywhere):
    cloud.configure(accept_allowed_cidrs=True, max_filter_flows=300)

    # The lists leave out 24 and 41 prefixes, on 2 networks, a router and its 2 ports.
    with refused("load balancer), and this call would make 650. The limit is"):
        api.update(lb.listeners[1], allowed_cidrs=FRIENDS + STRANGERS)

    api.update(lb.listeners[1], allowed_cidrs=FRIENDS)  # it shares the other listener's flows
    assert who(ovn, 81) == (everywhere, set())


def test_a_filter_that_has_outgrown_its_limit_is_closed(
    cloud, ovn, neutron, routing, lb, router, everywhere
):
    cloud.start_agent(max_filter_flows=60)  # it costs 240
    assert who(ovn) == (everywhere, set())

    routing.plug(router, neutron.network("10.2.0.0/24"))

    wait.becomes(lambda: Rows(ovn).remains(), [])
    assert who(ovn) == (set(), set())


def test_going_back_is_refused_while_a_filtered_listener_is_enabled(
    cloud, api, ovn, lb, everywhere
):
    listener = lb.listeners[0]

    done = cloud.sync("--for-reference")
    assert done.code and f"would open listener {listener.id}" in done.out
    assert who(ovn) == (everywhere, set())

    api.update(listener, admin_state_up=False)
    done = cloud.sync("--for-reference")
    assert f"listener {listener.id} will admit everyone if it is enabled" in done.out
    assert (Rows(ovn).remains(), ovn.annexes(lb)) == ([], [])

    api.update(listener, admin_state_up=True)
    assert who(ovn) == (everywhere, set())


def test_show_prints_the_list_and_judges_a_client(cloud, lb):
    def said(client):
        shown = Status(cloud, "show", lb.id, "--from", client, "--format", "json").json
        listeners = (x for x in shown["loadbalancer"]["children"] if x["kind"] == "listener")
        return [x["no_traffic_because"] + x["notes"] for x in listeners]

    listed = "its allowed_cidrs are 192.0.2.0/24"
    assert said(FRIEND) == [[listed, f"{FRIEND} is admitted"], [f"{FRIEND} is admitted"]]
    assert said(STRANGER) == [
        [f"{STRANGER} is not admitted: allowed_cidrs leave it out", listed],
        [f"{STRANGER} is admitted"],
    ]
