"""Pools of one protocol that spread connections differently."""

import pytest

from .harness import wait
from .harness.layout import ADDRESSES_ONLY, FIVE_TUPLE, backends
from .harness.octavia_models import persistence, service

PLAIN, STICKY, BY_SOURCE = (FIVE_TUPLE, None), (FIVE_TUPLE, "360"), (ADDRESSES_ONLY, None)


@pytest.fixture
def servers(neutron, back, router):
    return neutron.servers(back, 2)


def ways(ovn, lb):
    """By the ports that a row serves."""
    return {
        tuple(sorted(int(key.rpartition(":")[2]) for key in row.vips)): (
            row.selection_fields,
            row.options.get("affinity_timeout"),
        )
        for row in ovn.rows(lb)
    }


def test_rows_split_and_join_as_pools_differ(cloud, api, ovn, front, servers):
    lb = api.create_lb(front, *(service(*servers, ports=[port]) for port in (80, 81, 82)))
    first, served = ovn.row(lb), ovn.vips(lb)

    for number, fields, expected in [
        (1, {"session_persistence": persistence()}, {(80, 82): PLAIN, (81,): STICKY}),
        (2, {"lb_algorithm": "SOURCE_IP"}, {(80,): PLAIN, (81,): STICKY, (82,): BY_SOURCE}),
        (0, {"session_persistence": persistence()}, {(80, 81): STICKY, (82,): BY_SOURCE}),
        (0, {"session_persistence": None}, {(80,): PLAIN, (81,): STICKY, (82,): BY_SOURCE}),
        (2, {"lb_algorithm": "SOURCE_IP_PORT"}, {(80, 82): PLAIN, (81,): STICKY}),
        (1, {"session_persistence": None}, {(80, 81, 82): PLAIN}),
    ]:
        api.update(lb.pools[number], **fields)
        assert (ways(ovn, lb), ovn.vips(lb)) == (expected, served)
        assert len({row.external_ids["lr_ref"] for row in ovn.rows(lb)}) == 1
    assert ovn.row(lb).external_ids.keys() == first.external_ids.keys()


def test_a_pool_neither_makes_its_sibling_sticky_nor_takes_its_hash(api, ovn, front, servers):
    lb = api.create_lb(front, service(*servers, lb_algorithm="SOURCE_IP"))
    own = ovn.row(lb)

    api.create_pool(lb)
    sticky = api.create_pool(lb, session_persistence=persistence())
    api.create_listener(lb, sticky, protocol_port=81)
    api.create_member(sticky, servers[0])

    assert ways(ovn, lb) == {(80,): BY_SOURCE, (): PLAIN, (81,): STICKY}
    assert own.uuid in [row.uuid for row in ovn.rows(lb) if row.vips == own.vips]


def test_the_agent_serves_every_row(cloud, api, ovn, octavia, front, router, servers, agent):
    services = (
        service(*servers, ports=[80 + n], monitor={}, session_persistence=persistence(timeout=n))
        for n in (1, 2)
    )
    lb = api.create_lb(front, *services)
    cloud.expose(lb, router)
    assert [len(row.vips) for row in ovn.rows(lb)] == [2, 2]

    ovn.set_health("offline", servers[0])

    wait.becomes(lambda: octavia.health(*lb.pools), ["DEGRADED"] * 2)
    assert ovn.parked(lb) == backends(servers[0]) * 2
    assert list(ovn.vips(lb).values()) == [backends(servers[1])] * 4
    assert cloud.sync("--dry-run").code == 0
    api.delete(lb)
    assert ovn.rows() == []


def test_a_split_takes_no_client_from_the_pool_that_stays(
    cloud, api, ovn, routing, front, back, servers
):
    further = routing.router(back, cloud.neutron.network("10.2.0.0/24"))
    near = service(cloud.neutron.server(front))
    lb = api.create_lb(front, near, service(servers[0], ports=[81]))

    api.update(lb.pools[1], session_persistence=persistence())

    assert [further.id in row.external_ids["lr_ref"] for row in ovn.rows(lb)] == [True, True]


def test_the_agent_finishes_a_deletion_that_looked_on_the_wrong_row(
    cloud, api, ovn, octavia, front, servers
):
    sticky = service(*servers, ports=[81, 82], session_persistence=persistence())
    lb = api.create_lb(front, service(*servers), sticky)
    (gone,) = (each for each in lb.listeners if each.protocol_port == 82)
    cloud.dying_api.delete(gone)
    octavia.report("listeners", {"id": gone.id, "provisioning_status": "DELETED"})
    octavia.write(lb.id, provisioning_status="ACTIVE")

    cloud.start_agent(operation_timeout=2)

    wait.becomes(lambda: ways(ovn, lb), {(80,): PLAIN, (81,): STICKY})
