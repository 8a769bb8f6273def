"""Member calls, one at a time and in batches."""

import pytest

from .harness.layout import at, backends, entry
from .harness.octavia_models import member, service


def _addresses(subnet, count):
    return [{"address": str(subnet.block[10 + n]), "subnet_id": subnet.id} for n in range(count)]


def test_member_without_subnet_lives_on_the_vip_subnet(api, ovn, octavia, neutron, front):
    lb = api.create_lb(front, service())
    (pool,) = lb.pools

    added = api.create_member(pool, neutron.server(front), subnet_id=None)
    assert ovn.row(lb).external_ids[f"pool_{pool.id}"] == entry(added, front)

    api.update(added, admin_state_up=False)
    assert octavia.status(added) == "ACTIVE/OFFLINE"

    api.delete(added)
    assert octavia.status(added) == "DELETED"
    assert ovn.row(lb).external_ids[f"pool_{pool.id}"] == ""


def test_disabled_member_stays_out_until_it_is_enabled(api, ovn, octavia, neutron, front):
    first, second, third = neutron.servers(front, 3)
    lb = api.create_lb(front, service(member(first, admin_state_up=False), second))
    (pool,), (disabled, _) = lb.pools, lb.members

    def is_left_out():
        assert octavia.status(disabled) == "ACTIVE/OFFLINE"
        return at(first.address, 8080) not in ovn.vips(lb)[at(lb.vip_address)]

    assert is_left_out()
    monitor = api.create_monitor(pool)
    assert is_left_out()
    api.update(disabled, weight=1, name="renamed")
    assert is_left_out()
    api.delete(monitor)
    assert is_left_out()
    api.create_member(pool, third)
    assert is_left_out()

    api.update(disabled, admin_state_up=True)
    assert octavia.status(disabled) == "ACTIVE/NO_MONITOR"
    assert set(ovn.vips(lb)[at(lb.vip_address)]) == set(backends(first, second, third))


@pytest.mark.usefixtures("no_drains")
def test_batch_adds_updates_and_removes_keeping_backend_order(api, ovn, octavia, neutron, front):
    one, two, three, four, five = neutron.servers(front, 5)
    lb = api.create_lb(front, service(one, two, three, four))
    (pool,) = lb.pools

    kept = api.set_members(pool, [five, four, member(three, admin_state_up=False), one])

    assert ovn.vips(lb) == {at(lb.vip_address): backends(one, four, five)}
    assert octavia.health(*kept) == ["NO_MONITOR", "NO_MONITOR", "OFFLINE", "NO_MONITOR"]
    assert octavia.status(lb.members[1]) == "DELETED"

    api.set_members(pool, [])
    assert octavia.statuses(*kept) == ["DELETED"] * 4
    assert ovn.vips(lb) == {}
    assert "neutron:member_status" not in ovn.row(lb).external_ids


def test_batch_of_200_is_one_transaction_and_a_repeat_writes_nothing(cloud, api, ovn, front, back):
    lb = api.create_lb(front, service())
    writes = ovn.writes()

    api.set_members(lb.pools[0], _addresses(back, 200))
    assert ovn.writes() == writes + 1
    assert len(ovn.vips(lb)[at(lb.vip_address)]) == 200
    assert ovn.json_key(lb, "ls_refs") == {front.nb_name: 1, back.nb_name: 200}

    api.set_members(lb.pools[0], _addresses(back, 200)[::-1])
    assert ovn.writes() == writes + 1
    assert cloud.octavia.provisioning(lb) == {"ACTIVE"}


def test_batch_that_moves_a_member_to_another_subnet_keeps_it(api, ovn, octavia, neutron, front):
    old, new = neutron.network("10.7.0.0/24"), neutron.network("10.7.0.0/24")
    lb = api.create_lb(front, service(*_addresses(old, 1)))

    (moved,) = api.set_members(lb.pools[0], _addresses(new, 1))

    assert moved.id == lb.members[0].id
    assert octavia.status(moved) == "ACTIVE/NO_MONITOR"
    assert ovn.row(lb).external_ids[f"pool_{lb.pools[0].id}"] == entry(moved, new)
    assert ovn.json_key(lb, "ls_refs") == {front.nb_name: 1, new.nb_name: 1}


def test_costs_do_not_grow_with_the_member_count(cloud, api, ovn, front, back, router):
    servers = cloud.neutron.servers(back, 200)

    def counts():
        return ovn.writes(), cloud.neutron_api.count(), len(cloud.sockets.gets)

    def cost(size):
        before = counts()
        pools = [service(*servers[:size], ports=[port], monitor={}) for port in (80, 81, 82)]
        lb = api.create_lb(front, *pools)
        assert len(ovn.row(lb).ip_port_mappings) == size
        api.delete(lb)
        assert cloud.octavia.provisioning(lb) == {"DELETED"}
        return [after - earlier for after, earlier in zip(counts(), before, strict=True)]

    small, large = cost(2), cost(200)

    assert large[0] == small[0] == 2
    # A list of addresses may take a few requests, since a URL has a limited length.
    assert large[1] <= small[1] + 4
    assert large[2] <= small[2]
    deletions = [
        sum(record.get("provisioning_status") == "DELETED" for record in message.get("members", []))
        for message in cloud.sockets.messages
    ]
    # Octavia needs about 0.1 s for each deleted member, and the client waits 30 s.
    assert max(deletions) <= 100
    assert len(cloud.sockets.messages) < 50


def test_adding_to_a_large_pool_is_one_transaction_and_four_records(cloud, api, ovn, front, back):
    *old, new = cloud.neutron.servers(back, 201)
    lb = api.create_lb(front, service(*old))
    writes, requests = ovn.writes(), cloud.neutron_api.count()
    messages, gets = len(cloud.sockets.messages), len(cloud.sockets.gets)

    api.create_member(lb.pools[0], new)

    assert (ovn.writes(), cloud.neutron_api.count()) == (writes + 1, requests)
    assert (len(cloud.sockets.messages), len(cloud.sockets.gets)) == (messages + 1, gets)
    assert len(cloud.sockets.records(since=messages)) == 4
