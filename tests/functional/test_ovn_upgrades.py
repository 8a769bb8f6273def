"""OVN is upgraded under a running provider, and holds values that today's OVN does not."""

import contextlib

import pytest
from octavia_lib.api.drivers import exceptions

from ovn_lb_provider.errors import Outage
from ovn_lb_provider.ovsdb.southbound import Southbound

from .harness import ovsdb, upgrades, wait
from .harness.octavia_models import service
from .harness.replicas import opened


def _allow(table, column, *values):
    return lambda tables: tables[table]["columns"][column]["type"]["key"]["enum"][1].extend(values)


@pytest.mark.own_ovn
@pytest.mark.parametrize("how", [upgrades.online, upgrades.offline])
def test_worker_and_agent_follow_a_new_northbound_schema(cloud, api, ovn, front6, back, how):
    source_ip = {"lb_algorithm": "SOURCE_IP"}
    before = api.create_lb(front6, service())
    cloud.start_agent()
    with pytest.raises(exceptions.UnsupportedOptionError):
        api.create_pool(before, **source_ip)

    how(ovn.nb, _allow("Load_Balancer", "selection_fields", "ipv6_src", "ipv6_dst"))

    after = api.create_lb(front6)
    api.create_pool(after, **source_ip)
    assert "ipv6_src" in ovn.row(after).selection_fields
    router = cloud.routing.router(front6)
    wait.until(lambda: router.nb_name in ovn.attachments(after))


def _monitor(ovn, port, protocol, status):
    row = {"logical_port": "p", "ip": "10.0.0.5", "port": port, "protocol": protocol}
    ovn.sb.transact(ovsdb.insert("Service_Monitor", row | {"status": status}))


def _verdicts(sb):
    with contextlib.suppress(Outage):
        return {tuple(target)[2:4]: verdict for target, verdict in sb.probe_results(["p"]).items()}
    return None


@pytest.mark.own_ovn
@pytest.mark.parametrize("how", [upgrades.online, upgrades.offline])
def test_southbound_table_that_comes_is_copied(ovn, how):
    with ovn.northd_paused():
        upgrades.offline(ovn.sb, lambda tables: tables.pop("Service_Monitor"))
        with opened(Southbound, ovn.sb.remote) as sb:
            how(ovn.sb, lambda tables: None)
            _monitor(ovn, 80, "tcp", "online")

            wait.becomes(lambda: _verdicts(sb), {(80, "tcp"): "ONLINE"})


@pytest.mark.own_ovn
def test_unknown_probes_and_verdicts_count_for_nothing(ovn):
    def edit(tables):
        _allow("Service_Monitor", "protocol", "icmp")(tables)
        _allow("Service_Monitor", "status", "degraded")(tables)

    with ovn.northd_paused():
        upgrades.online(ovn.sb, edit)
        _monitor(ovn, 0, "icmp", "offline")
        _monitor(ovn, 80, "tcp", "online")
        _monitor(ovn, 81, "tcp", "degraded")

        with opened(Southbound, ovn.sb.remote) as sb:
            assert _verdicts(sb) == {(80, "tcp"): "ONLINE", (81, "tcp"): None}


@pytest.mark.own_ovn(edit_nb_schema=_allow("Load_Balancer", "protocol", "quic"))
def test_row_of_an_unknown_protocol_can_still_be_deleted(api, ovn, front):
    lb = api.create_lb(front)
    ovn.assign(lb, protocol="quic")

    api.delete(lb)

    assert ovn.rows() == []
