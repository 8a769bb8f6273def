"""Rows and ports that older releases, their defects, or drift have left in deployments."""

import json
from types import SimpleNamespace

import pytest

from .harness import ovsdb, wait
from .harness.layout import at, backends, entry, mappings
from .harness.neutron import names, new_id
from .harness.octavia_models import member, service

OPTIONS = {"interval": "5", "timeout": "4", "success_count": "2", "failure_count": "3"}


def _set_checks(ovn, lb, *checks):
    ovn.assign(lb, health_check=[])
    for vip, external_ids in checks:
        ovn.add_check(lb, vip=vip, options=OPTIONS, external_ids=external_ids)


def _check_keys(lb):
    return {
        "octavia:healthmonitor": lb.monitors[0].id,
        "octavia:pool_id": lb.pools[0].id,
        "octavia:vip": lb.vip_address,
    }


def _listener_value(text):
    def damage(ovn, lb):
        value = text.format(pool=lb.pools[0].id, gone=new_id())
        ovn.edit(lb, put={f"listener_{lb.listeners[0].id}": value})

    return damage


def _key(name, text):
    def damage(ovn, lb):
        value = text.replace("OLD", ovn.row(lb).external_ids[name]).replace("GONE", new_id())
        ovn.edit(lb, put={name: value})

    return damage


def _wrong_counts(ovn, lb):
    counts = dict.fromkeys(ovn.json_key(lb, "ls_refs"), 17) | {f"neutron-{new_id()}": 2}
    ovn.edit(lb, put={"ls_refs": json.dumps(counts)})


def _unbracketed_mappings(ovn, lb):
    bare = json.loads(json.dumps(ovn.row(lb).ip_port_mappings).replace("[", "").replace("]", ""))
    ovn.assign(lb, ip_port_mappings=bare)


DAMAGE = {
    "check on a bare address": lambda ovn, lb: _set_checks(
        ovn, lb, (lb.vip_address, {"octavia:healthmonitor": lb.monitors[0].id})
    ),
    "check without pool or address keys": lambda ovn, lb: _set_checks(
        ovn, lb, (at(lb.vip_address), {"octavia:healthmonitor": lb.monitors[0].id})
    ),
    "check cut at the first colon": lambda ovn, lb: _set_checks(
        ovn, lb, ("[fd00:80", _check_keys(lb))
    ),
    "duplicate checks": lambda ovn, lb: _set_checks(
        ovn, lb, *[(at(lb.vip_address), _check_keys(lb))] * 2
    ),
    "no list of monitors": lambda ovn, lb: ovn.edit(lb, drop=["octavia:healthmonitors"]),
    "no member statuses": lambda ovn, lb: ovn.edit(lb, drop=["neutron:member_status"]),
    "mappings without brackets": _unbracketed_mappings,
    "no mappings": lambda ovn, lb: ovn.assign(lb, ip_port_mappings={}),
    "member without subnet": lambda ovn, lb: ovn.edit(
        lb, put={f"pool_{lb.pools[0].id}": entry(lb.members[0]).rpartition("_")[0]}
    ),
    "switch counts that are not JSON": _key("ls_refs", "not json"),
    "wrong counts and a deleted switch": _wrong_counts,
    "padded and deleted routers": _key("lr_ref", " OLD , neutron-GONE"),
    "listener naming a disabled pool key": _listener_value("80:pool_{pool}:D"),
    "listener with two pool keys run together": _listener_value("80:pool_{gone}pool_{pool}"),
    "listener with None and a pool run together": _listener_value("80:pool_Nonepool_{pool}"),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_next_call_understands_the_row_and_mends_it(cloud, api, ovn, front6, damage):
    cloud.routing.router(front6)
    first, second = cloud.neutron.servers(front6, 2)
    lb = api.create_lb(front6, service(first, monitor={}))
    added = api.create_member(lb.pools[0], second)
    sound = ovn.snapshot(lb)
    api.delete(added)
    damage(ovn, lb)

    again = api.create_member(lb.pools[0], second)

    assert cloud.octavia.provisioning(lb) == {"ACTIVE"}
    assert repr(ovn.snapshot(lb)).replace(again.id, added.id) == repr(sound)


def test_monitor_with_an_anonymous_check_can_be_updated_and_deleted(cloud, api, ovn, front):
    lb = api.create_lb(front, service(cloud.neutron.server(front), monitor={}))
    DAMAGE["check on a bare address"](ovn, lb)
    DAMAGE["no list of monitors"](ovn, lb)

    api.update(lb.monitors[0], delay=9)
    assert [(c.vip, c.options["interval"]) for c in ovn.checks(lb)] == [(at(lb.vip_address), "9")]

    DAMAGE["check on a bare address"](ovn, lb)
    api.delete(lb.monitors[0])
    assert (ovn.checks(lb), ovn.row(lb).ip_port_mappings, cloud.probe_ports()) == ([], {}, [])


def test_listener_whose_pool_was_cleared_to_none(api, ovn, neutron, front):
    server = neutron.server(front)
    lb = api.create_lb(front, service(server, ports=[]))
    listener = api.create_listener(lb)
    ovn.edit(lb, put={f"listener_{listener.id}": "80:pool_None"})

    api.update(lb, name="renamed")
    assert ovn.vips(lb) == {}

    api.update(listener, default_pool_id=lb.pools[0].id)
    assert ovn.vips(lb) == {at(lb.vip_address): backends(server)}


def test_key_of_a_deleted_listener_blocks_no_report(cloud, api, ovn, octavia, front):
    first, second = cloud.neutron.servers(front, 2)
    lb = api.create_lb(front, service(first, monitor={}))
    ovn.edit(lb, put={f"listener_{new_id()}:D": f"81:pool_{lb.pools[0].id}"})
    cloud.start_agent()
    ovn.set_health("offline", first)
    wait.becomes(lambda: octavia.status(lb), "ACTIVE/ERROR")

    api.create_member(lb.pools[0], second)

    assert octavia.provisioning(lb) == {"ACTIVE"}


def test_affinity_timeout_of_none_is_no_obstacle(api, ovn, octavia, neutron, front):
    lb = api.create_lb(front, service())
    ovn.edit(lb, "options", put={"affinity_timeout": "None"})

    api.create_member(lb.pools[0], neutron.server(front))
    assert octavia.provisioning(lb) == {"ACTIVE"}

    api.update(lb.pools[0], session_persistence=None)
    assert ovn.row(lb).options == {}


def test_hashing_is_kept_until_a_call_on_the_pool_changes_it(api, ovn, neutron, front):
    lb = api.create_lb(front, service())
    ovn.assign(lb, selection_fields=[])

    api.create_member(lb.pools[0], neutron.server(front))
    assert ovn.row(lb).selection_fields == []

    api.update(lb.pools[0], lb_algorithm="SOURCE_IP")
    assert ovn.row(lb).selection_fields == ["ip_dst", "ip_src"]


def test_metadata_port_as_probe_source_is_never_deleted(cloud, api, ovn, neutron, front):
    server = neutron.server(front)
    metadata = neutron.server(front, device_owner="network:distributed", device_id="ovnmeta-1")
    lb = api.create_lb(front, service(server, monitor={}))
    neutron.delete_port(cloud.probe_ports()[0]["id"])
    ovn.assign(lb, ip_port_mappings=mappings(neutron.port(metadata.id), server))

    api.update(lb.monitors[0], delay=9)
    assert list(ovn.row(lb).ip_port_mappings) == [server.address]
    api.delete(lb)

    assert set(neutron.ports) == {server.id, metadata.id}


def test_old_and_twin_probe_ports_are_used_and_all_removed(cloud, api, ovn, neutron, front):
    old = {"name": f"ovn-lb-hm-{front.id}", "device_owner": "network:distributed", "device_id": ""}
    twins = [neutron.port(neutron.server(front, **old).id) for _ in range(2)]
    server = neutron.server(front)

    lb = api.create_lb(front, service(server, monitor={}))
    assert ovn.row(lb).ip_port_mappings in [mappings(twin, server) for twin in twins]

    api.delete(lb)
    assert cloud.provider_ports() == []


def test_vip_port_without_owner_goes_with_its_load_balancer(cloud, api, neutron, front):
    lb = api.create_lb(front)
    neutron.update_port(lb.vip_port_id, device_owner="", device_id="")

    api.delete(lb)

    assert cloud.provider_ports() == []


def test_inherited_offline_is_put_to_octavia(cloud, api, ovn, octavia, front):
    wronged, disabled = cloud.neutron.servers(front, 2)
    lb = api.create_lb(front, service(wronged, member(disabled, admin_state_up=False), monitor={}))
    stored = json.dumps({each.id: "OFFLINE" for each in lb.members})
    ovn.edit(lb, put={"neutron:member_status": stored})
    ovn.assign(lb, vips={})

    cloud.start_agent()

    wait.becomes(lambda: ovn.vips(lb), {at(lb.vip_address): backends(wronged)})
    assert octavia.health(lb.members[1]) == ["OFFLINE"]


def test_attachment_left_by_history_stays(cloud, api, ovn, front, back, router):
    beyond = cloud.neutron.network("10.2.0.0/24")
    next_hop = cloud.routing.router(back, beyond)
    lb = api.create_lb(front, service())
    row = [ovn.row(lb).uuid]
    ovn.edit(lb, put={"lr_ref": f"{router.nb_name},{next_hop.nb_name}"})
    ovn.nb.transact(
        ovsdb.add("Logical_Router", "load_balancer", row, name=next_hop.nb_name),
        ovsdb.add("Logical_Switch", "load_balancer", row, name=beyond.nb_name),
    )

    api.create_member(lb.pools[0], cloud.neutron.server(front))

    assert ovn.attachments(lb) == names(front, back, beyond, router, next_hop)


def test_row_that_octavia_does_not_know_disturbs_nothing(cloud, api, ovn, front):
    server = cloud.neutron.server(front)
    lb = api.create_lb(front, service(server, monitor={}))
    stray, pool_id = SimpleNamespace(id=new_id()), new_id()
    keys = {
        "enabled": "True",
        "neutron:vip": "10.0.0.250",
        "neutron:vip_port_id": new_id(),
        f"listener_{new_id()}": f"80:pool_{pool_id}",
        f"pool_{pool_id}": "",
    }
    row = {"name": stray.id, "protocol": "tcp", "external_ids": keys}
    ovn.nb.transact(ovsdb.insert("Load_Balancer", row))

    cloud.start_agent()
    ovn.set_health("offline", server)

    wait.becomes(lambda: cloud.octavia.status(lb), "ACTIVE/ERROR")
    assert ovn.row(stray).external_ids.items() >= keys.items()
