"""Calls that would pass a limit are refused, and what is past one already keeps working."""

import contextlib
import re
from types import SimpleNamespace

import pytest
from octavia_lib.api.drivers import exceptions

from .harness.octavia_models import member, persistence, service
from .harness.status import Status


@pytest.fixture
def refused(cloud):
    """Expect a refusal that names the limit and the figure, and changes nothing anywhere."""

    def state():
        return cloud.ovn.writes(), cloud.provider_ports(), len(cloud.sockets.messages)

    @contextlib.contextmanager
    def expect(option, limit, figure):
        before = state()
        with pytest.raises(exceptions.UnsupportedOptionError) as raised:
            yield
        text = rf"at most {limit} [^.]* would make {figure}\. [^.]*\[ovn\] {option}\."
        assert re.search(text, raised.value.user_fault_string), raised.value.user_fault_string
        assert state() == before

    return expect


def hosts(subnet, count, start=0):
    """Addresses without a Neutron port."""
    numbers = range(10 + start, 10 + start + count)
    return [SimpleNamespace(address=str(subnet.block[n]), subnet_id=subnet.id) for n in numbers]


def test_many_listeners_on_a_persistent_pool(api, neutron, front, back, refused):
    others = [neutron.subnet(front, f"10.0.{n}.0/24") for n in (1, 2, 3)]
    wide = service(*hosts(back, 100), ports=range(1, 51), session_persistence=persistence())
    with refused("max_persistent_backends", 1000, 40000):
        api.create_lb(front, wide, additional=others)


def test_pools_that_would_break_a_dump_of_groups(api, neutron, front, front6, refused):
    with refused("max_pool_members_ipv4", 600, 1100):
        api.create_lb(front, service(*hosts(neutron.network("10.2.0.0/16"), 1100)))
    with refused("max_pool_members_ipv6", 400, 800):
        api.create_lb(front6, service(*hosts(front6, 800)))


def test_members(cloud, api, front, refused):
    cloud.configure(max_pool_members_ipv4=3)
    lb = api.create_lb(front, service(*hosts(front, 2)))
    (pool,) = lb.pools
    api.create_member(pool, *hosts(front, 1, start=2))

    with refused("max_pool_members_ipv4", 3, 4):
        api.create_member(pool, *hosts(front, 1, start=3))
    with refused("max_pool_members_ipv4", 3, 4):
        api.set_members(pool, hosts(front, 4, start=50))
    api.set_members(pool, hosts(front, 3, start=50))


def test_listeners_and_pools(cloud, api, front, refused):
    cloud.configure(max_frontends=4)
    lb = api.create_lb(front, service())
    second = api.create_listener(lb, protocol_port=81, admin_state_up=False)
    api.create_pool(lb, second)

    with refused("max_frontends", 4, 6):
        api.create_listener(lb, protocol_port=82)
    with refused("max_frontends", 4, 6):
        api.create_pool(lb)
    api.update(second, admin_state_up=True)


def test_a_further_listener_on_a_pool(cloud, api, front, refused):
    cloud.configure(max_backends=7)
    lb = api.create_lb(front, service(*hosts(front, 2)))
    (pool,) = lb.pools

    with refused("max_backends", 7, 8):
        api.create_listener(lb, pool, protocol_port=81)
    idle = api.create_listener(lb, protocol_port=81)
    with refused("max_backends", 7, 8):
        api.update(idle, default_pool_id=pool.id)


def test_persistence_counts_only_for_the_pools_that_have_it(cloud, api, front, refused):
    cloud.configure(max_persistent_backends=4)
    lb = api.create_lb(front, service(*hosts(front, 3)))
    with refused("max_persistent_backends", 4, 6):
        api.update(lb.pools[0], session_persistence=persistence())

    sticky = api.create_pool(lb, session_persistence=persistence())
    api.set_members(sticky, hosts(front, 2))
    api.create_member(lb.pools[0], *hosts(front, 1, start=9))
    with refused("max_persistent_backends", 4, 6):
        api.create_member(sticky, *hosts(front, 1, start=9))


def test_persistence_counts_for_its_own_pool(cloud, api, front):
    cloud.configure(max_persistent_backends=2)
    lb = api.create_lb(front, service(*hosts(front, 3)))
    sticky = api.create_pool(lb, session_persistence=persistence())
    api.create_member(sticky, *hosts(front, 1))
    api.create_member(lb.pools[0], *hosts(front, 1, start=9))


def test_a_monitor(cloud, api, neutron, front, refused):
    cloud.configure(max_monitored_members=2)
    lb = api.create_lb(front, service(*neutron.servers(front, 3)))
    with refused("max_monitored_members", 2, 3):
        api.create_monitor(lb.pools[0], admin_state_up=False)


def test_a_pool_that_the_rows_lack_is_counted_from_octavia(cloud, api, ovn, front, refused):
    lb = api.create_lb(front, service(*hosts(front, 2)))
    ovn.erase(lb)
    cloud.configure(max_pool_members_ipv4=2)
    with refused("max_pool_members_ipv4", 2, 3):
        api.create_member(lb.pools[0], *hosts(front, 1, start=2))


def test_past_a_limit_members_are_replaced_but_nothing_else_grows(cloud, api, ovn, front, refused):
    lb = api.create_lb(front, service(*hosts(front, 5), session_persistence=persistence()))
    (pool,), (listener,) = lb.pools, lb.listeners
    cloud.configure(max_pool_members_ipv4=2, max_backends=4, max_persistent_backends=4)

    for thing in lb, listener, pool, lb.members[0]:
        api.update(thing, name="renamed", admin_state_up=False)
        api.update(thing, admin_state_up=True)
    api.update(pool, session_persistence=persistence(timeout=60))
    for number, old in enumerate(lb.members[:3]):
        api.create_member(pool, *hosts(front, 1, start=20 + number))
        api.delete(old)
    api.set_members(pool, map(member, hosts(front, 7, start=40)))
    api.update(pool, name="a call on the pool, and a sync, forget no surge")
    cloud.sync()
    api.create_member(pool, *hosts(front, 1, start=50))
    assert [len(each) for each in ovn.vips(lb).values()] == [8]

    with refused("max_pool_members_ipv4", 2, 9):
        api.create_member(pool, *hosts(front, 1, start=60))
    with refused("max_backends", 4, 32):
        api.create_listener(lb, pool, protocol_port=81)
    api.delete(lb)


def test_weights_on_many_listeners_get_coarser(cloud, api, ovn, front):
    heavy, light = hosts(front, 2)
    weighted = member(heavy, weight=256), member(light, weight=127)

    lb = api.create_lb(front, service(*weighted, ports=range(1, 501)))

    lists = {tuple(text.split(",")) for text in ovn.row(lb).vips.values()}
    (entries,) = lists
    assert (len(entries), entries.count(f"{heavy.address}:8080")) == (7, 5)
    before = ovn.writes()
    cloud.sync()
    assert ovn.writes() == before


def test_a_call_that_raises_no_figure_asks_nobody(cloud, api, ovn, front):
    lb = api.create_lb(front, service(*hosts(front, 2)))
    (listener,) = lb.listeners
    ovn.erase(lb)
    cloud.configure(max_backends=1)
    cloud.sockets.stop()

    same_pool = {"default_pool_id": listener.default_pool_id}
    api.but(before_commit=cloud.sockets.start).update(listener, name="renamed", **same_pool)

    assert [len(each) for each in ovn.vips(lb).values()] == [2]


def test_further_floating_ips_do_not_multiply_the_cost(cloud, api, ovn, routing, router, front):
    lb = api.create_lb(front, service(*hosts(front, 1)))
    served = [cloud.expose(lb, router).address for _ in range(2)]
    routing.associate(router, lb.vip_port_id)

    assert cloud.sync().code == 0

    assert set(ovn.vips(lb)) == {f"{address}:80" for address in (lb.vip_address, *served)}
    assert "no more than 2 floating IPs" in Status(cloud, "show", lb.id).out
