"""Rows that ovn-octavia-provider 11.0.0 wrote, and that this provider must agree with.

`tools/test differential -- states` records them. A subnet's label is its network's and its IP
version; network e is a provider network.
"""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from ovn_lb_provider.model.balancer import Balancer, Listener, Vip
from ovn_lb_provider.model.calls import Call
from ovn_lb_provider.model.changes import Change, Replace
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.model.pool import Algorithm, Monitor, Pool, Protocol
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.nbformat.rows import Check, Row
from ovn_lb_provider.network.neutron_ports import PROBE_OWNER, Port, probe_name
from ovn_lb_provider.network.topology import Interface, Place, Topology
from ovn_lb_provider.plan.facts import Environment, Facts
from ovn_lb_provider.plan.planner import plan
from tests.differential.world import PREFIXES
from tests.unit.builders import written

from . import datapath

LINES = Path(__file__).with_name("recorded_states.jsonl").read_text().splitlines()
STATES = [json.loads(line) for line in LINES]
SWITCHES = {label: f"neutron-net-{label[0]}" for label in ("a4", "a6", "b4", "b6", "c4", "e4")}

each_state = pytest.mark.parametrize("state", STATES, ids=lambda state: state["name"])


def graph_of(state):
    lb = state["graph"]
    listeners = {
        id: Listener(id, Protocol(x["protocol"].lower()), x["port"], x["pool"], x["enabled"])
        for id, x in lb["listeners"].items()
    }
    pools = {
        id: Pool(
            id,
            Protocol(pool["protocol"].lower()),
            pool["enabled"],
            {name: Member(name, *member.values()) for name, member in pool["members"].items()},
            pool["monitor"] and Monitor(*pool["monitor"].values()),
            Algorithm(pool["algorithm"]),
            pool["affinity"],
        )
        for id, pool in lb["pools"].items()
    }
    vips = tuple(map(Vip, lb["vips"].values(), lb["vip_ports"]))
    return Balancer(lb["label"], vips, lb["enabled"], listeners, pools)


def surroundings_of(state):
    vips = state["graph"]["vips"]

    def interface(router, label, *how):
        networks = (f"{PREFIXES[label]}1/{24 if label[1] == '4' else 64}",)
        return Interface(f"neutron-{router}", SWITCHES[label], frozenset({label}), networks, *how)

    gateway = interface("r1", "e4", True, True)
    interfaces = [interface(*each) for each in state["interfaces"]]
    topology = Topology(
        vips={address: Place(label, SWITCHES[label]) for label, address in vips.items()},
        subnets=SWITCHES,
        switches=frozenset(SWITCHES.values()),
        provider_switches=frozenset({SWITCHES["e4"]}),
        routers=frozenset({"neutron-r1", "neutron-r2"}),
        interfaces=(gateway, *interfaces),
    )
    floating = (state["floating_ip"],) if state["floating_ip"] else ()
    return Environment(topology, {vip: floating for vip in vips.values() if ":" not in vip})


def rows_of(state):
    return written(
        Row(
            protocol=Protocol(row["protocol"]) if row["protocol"] else None,
            checks=tuple(Check(**check) for check in row["checks"]),
            **{c: row[c] for c in ("external_ids", "vips", "options", "ip_port_mappings")},
            **{c: frozenset(row[c]) for c in ("selection_fields", "switches", "routers")},
        )
        for row in state["rows"]
    )


def planned(rows, change, state):
    """Each subnet's probe port has host number 2."""

    def port(id, subnet, address, name, owner):
        return Port(id, name, "", "ours", owner, "", True, "", {address: subnet})

    members = list(graph_of(state).members())
    ports, probe_ports = {}, {}
    for member in members:
        subnet, source = member.subnet_id, member.ip[:-2] + "2"
        probe_ports[subnet] = port("probe", subnet, source, probe_name(subnet), PROBE_OWNER)
        ports[subnet, source] = probe_ports[subnet]
        if server := state["servers"][member.address]:
            ports[subnet, member.ip] = port(server, subnet, member.ip, "", "compute:nova")
    ids = frozenset(member.id for member in members)
    facts = Facts(
        project_id="ours",
        environment=surroundings_of(state),
        looked_up=ids,
        ports=ports,
        probe_ports=probe_ports,
    )
    return plan(decode(state["graph"]["label"], rows), change, facts)


def unordered(values):
    """The order within a list or a JSON object comes from the order of the calls."""
    return {
        key: sorted(value.strip("{}[]").replace(", ", ",").split(","))
        if value.startswith(("{", '["'))
        else sorted(value.split(","))
        for key, value in values.items()
        if (key, value) != ("ls_refs", "{}")  # what the last member leaves behind
        and key not in (keys.OWN_OPTIONS, keys.FOR_REFERENCE)
    }


def essence(rows):
    return {row.protocol: (unordered(row.vips), unordered(row.external_ids)) for row in rows}


def unattached(rows, state):
    """The reference attaches nothing for an additional VIP, so there we may attach more."""
    if len(state["graph"]["vips"]) == 1:
        return rows
    return tuple(
        replace(row, switches=None, routers=None, external_ids={**row.external_ids, "lr_ref": ""})
        for row in rows
    )


def has_failing_udp_member(row):
    return row.protocol == "udp" and "ERROR" in row.external_ids.get(keys.MEMBER_STATUS, "")


def test_there_are_enough_different_states():
    assert len({json.dumps(state["rows"]) for state in STATES}) >= 60


@each_state
def test_the_same_graph_gives_the_same_vips_and_external_ids(state):
    """Pools that spread differently are on one row only when the rows are for the reference."""
    graph = graph_of(state)
    ours = written(planned((), Replace(graph=graph), state).rows)
    handed_over = planned(ours, Replace(call=Call.HANDOVER, graph=graph), state).rows
    apart = any(keys.SPLIT in row.external_ids or has_failing_udp_member(row) for row in ours)
    # A UDP listener has its keys even without members.
    ours = [replace(row, vips={k: v for k, v in row.vips.items() if v}) for row in ours]
    for rows in [handed_over] if apart else [ours, handed_over]:
        assert essence(unattached(rows, state)) == essence(unattached(rows_of(state), state))


@each_state
@pytest.mark.parametrize("audit", [False, True], ids=["agent", "audit"])
def test_adopting_the_rows_writes_nothing(state, audit):
    rows = rows_of(state)
    change = Replace(call=Call.REPAIR, graph=graph_of(state)) if audit else Change()
    adoption = planned(rows, change, state)
    assert adoption.stored.damage == ()
    for old, new in zip(rows, adoption.rows, strict=True):
        if has_failing_udp_member(old):  # its flows must move, and nobody else's
            served = datapath.shares([new], ())
            assert datapath.shares([old], ()).items() <= served.items()
        else:
            assert unattached((new,), state) == unattached((old,), state)
        assert old.switches | old.routers <= new.switches | new.routers
