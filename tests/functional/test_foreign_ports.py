"""OVN's probes pass security groups and are shared by address, so they stay within a project."""

import pytest
from octavia_lib.api.drivers.exceptions import DriverError, UnsupportedOptionError

from .harness import wait
from .harness.layout import at
from .harness.neutron import NEIGHBOUR, OPERATOR
from .harness.octavia_models import member, service
from .harness.status import Status


@pytest.fixture
def shared(neutron):
    return neutron.network("10.5.0.0/24", project_id=OPERATOR)


@pytest.fixture
def theirs(neutron, shared):
    return neutron.server(shared, project_id=NEIGHBOUR)


@pytest.fixture
def inherited(cloud, api, shared, theirs):
    """It has probed the neighbour's server, at a slow pace, since before that was refused."""
    cloud.configure(probe_other_projects=True)
    lb = api.create_lb(shared, service(theirs, monitor={"delay": 30}))
    cloud.configure()
    return lb


def _monitored(api, shared):
    return api.create_lb(shared, service(monitor={}))


def _enable_member(api, shared, theirs):
    made = api.create_member(_monitored(api, shared).pools[0], theirs, admin_state_up=False)
    return lambda: api.update(made, admin_state_up=True)


def _enable_monitor(api, shared, theirs):
    lb = api.create_lb(shared, service(theirs, monitor={"admin_state_up": False}))
    return lambda: api.update(lb.monitors[0], admin_state_up=True)


def _with(made, call):
    return lambda: call(made.pools[0])


CALLS = {
    "single call": lambda api, s, x: lambda: api.create_lb(s, service(x, monitor={})),
    "member": lambda api, s, x: _with(_monitored(api, s), lambda p: api.create_member(p, x)),
    "batch": lambda api, s, x: _with(_monitored(api, s), lambda p: api.set_members(p, [x])),
    "monitor": lambda api, s, x: _with(api.create_lb(s, service(x)), api.create_monitor),
    "enabled member": _enable_member,
    "enabled monitor": _enable_monitor,
}


@pytest.mark.parametrize("version", [4, 6])
@pytest.mark.parametrize("kind", CALLS)
def test_a_call_that_would_probe_a_neighbour_is_refused(
    cloud, api, ovn, neutron, shared, kind, version
):
    subnet = shared if version == 4 else neutron.subnet(shared, "fd05::/64")
    theirs = neutron.server(subnet, project_id=NEIGHBOUR)
    call = CALLS[kind](api, subnet, theirs)
    before = ovn.rows(), cloud.provider_ports()

    with pytest.raises(UnsupportedOptionError) as refusal:
        call()

    assert f"{theirs.address}, whose port belongs to another" in refusal.value.user_fault_string
    assert (ovn.rows(), cloud.provider_ports()) == before


@pytest.mark.parametrize("trusting", [False, True])
@pytest.mark.parametrize("kind", CALLS)
def test_a_call_that_would_probe_bare_metal_is_refused(
    cloud, api, ovn, neutron, front, kind, trusting
):
    cloud.configure(probe_other_projects=trusting)
    metal = neutron.server(front, **{"binding:vnic_type": "baremetal"})
    call = CALLS[kind](api, front, metal)
    before = ovn.rows(), cloud.provider_ports()

    with pytest.raises(UnsupportedOptionError) as refusal:
        call()

    assert f"{metal.address}, which is a bare-metal port" in refusal.value.user_fault_string
    assert (ovn.rows(), cloud.provider_ports()) == before


@pytest.mark.own_ovn
def test_a_member_that_may_inherit_a_mapping_is_refused_while_ovn_is_away(
    cloud, api, front, theirs, inherited
):
    cloud.lose_northbound()

    with pytest.raises(DriverError):
        api.but(wait=False).create_member(
            inherited.pools[0], theirs, protocol_port=22, subnet_id=front.id
        )


def test_a_neighbours_bare_metal_is_refused_only_as_a_neighbours(api, neutron, shared):
    metal = neutron.server(shared, project_id=NEIGHBOUR, **{"binding:vnic_type": "baremetal"})

    with pytest.raises(UnsupportedOptionError) as refusal:
        api.create_lb(shared, service(metal, monitor={}))

    assert "bare" not in refusal.value.user_fault_string


def test_a_member_that_neutron_was_too_slow_to_name_fails_instead(
    cloud, api, ovn, octavia, shared, theirs
):
    lb = _monitored(api, shared)
    with cloud.neutron_api.fault("fail", path="/ports", times=1):
        made = api.create_member(lb.pools[0], theirs)
    assert (octavia.status(made), ovn.row(lb).ip_port_mappings) == ("ERROR/ERROR", {})


@pytest.mark.parametrize("replaces", [False, True], ids=["at a free address", "after ours went"])
def test_a_neighbours_port_that_turns_up_later_is_not_probed(
    cloud, api, ovn, octavia, neutron, shared, agent, replaces
):
    own, gone = neutron.server(shared), neutron.server(shared, "10.5.0.50")
    if not replaces:
        neutron.delete_port(gone.id)
    lb = api.create_lb(shared, service(own, gone, monitor={}))
    if replaces:
        ovn.set_health("online", gone)
        neutron.delete_port(gone.id)

    theirs = neutron.server(shared, gone.address, project_id=NEIGHBOUR)

    wait.becomes(lambda: list(ovn.row(lb).ip_port_mappings), [own.address])
    assert "belongs to another project" in Status(cloud, "show", lb.id).out
    assert (octavia.health(lb.members[1]), ovn.probes(theirs)) == (["ERROR"], set())
    api.set_members(lb.pools[0], lb.members)  # a controller repeats its list
    wait.stays(lambda: ovn.probes(theirs), set())


def test_an_inherited_member_serves_until_a_sync_is_told_to_stop(
    cloud, api, ovn, octavia, theirs, inherited, agent
):
    ovn.set_health("online", theirs)
    api.set_members(inherited.pools[0], inherited.members)
    assert cloud.sync().code == 0
    assert (ovn.probes(theirs), octavia.health(inherited)) == ({("tcp", 8080)}, ["ONLINE"])
    assert f"member {inherited.members[0].id} of" in Status(cloud, "check").out

    assert cloud.sync("--stop-foreign-probes").code == 0

    wait.becomes(lambda: (ovn.probes(theirs), octavia.health(inherited)), (set(), ["ERROR"]))
    wait.becomes(cloud.probe_ports, [])
    assert "no project probes another" in Status(cloud, "check").out


def test_an_inherited_member_opens_no_further_port_number(
    cloud, api, ovn, front, shared, theirs, inherited
):
    for subnet in shared, front:  # rows know a member's port by its address alone
        with pytest.raises(UnsupportedOptionError):
            api.create_member(inherited.pools[0], theirs, protocol_port=22, subnet_id=subnet.id)
    with cloud.neutron_api.fault("fail"), pytest.raises(Exception, match="try again"):
        api.set_members(inherited.pools[0], [theirs, member(theirs, protocol_port=22)])
    wait.becomes(lambda: ovn.probes(theirs), {("tcp", 8080)})


@pytest.mark.parametrize("late", [False, True], ids=["with an agent", "before the agent starts"])
def test_the_owners_monitor_decides_the_timing(
    cloud, api, ovn, octavia, shared, theirs, inherited, late
):
    def checks():
        found = ovn.nb.find("Load_Balancer_Health_Check")
        return [check.options["interval"] for check in found if check.vip]

    def interval():
        return [
            x.options["interval"] for x in ovn.sb.find("Service_Monitor", logical_port=theirs.id)
        ]

    if not late:
        cloud.start_agent()
    own = api.create_lb(shared, service(theirs, monitor={"delay": 7}), project_id=NEIGHBOUR)
    if late:
        cloud.start_agent()

    wait.becomes(lambda: (checks(), interval()), (["7"], ["7"]))
    api.update(inherited.monitors[0], delay=100_000)
    assert (checks(), cloud.sync("--dry-run").code) == (["7"], 0)

    served = {at(inherited.vip_address, 80): [at(theirs.address, 8080)]}
    assert ovn.vips(inherited) == served
    ovn.set_health("offline", theirs)
    wait.becomes(lambda: octavia.health(own, inherited), ["ERROR", "ERROR"])
    assert ovn.parked(inherited) == [at(theirs.address, 8080)]
    ovn.set_health("online", theirs)
    wait.becomes(lambda: ovn.vips(inherited), served)

    api.delete(own.monitors[0])
    wait.becomes(lambda: (checks(), interval()), (["100000"], ["100000"]))
