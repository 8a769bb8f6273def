"""What the driver refuses at once, with the class and text that clients match on."""

import contextlib
from types import SimpleNamespace

import pytest
from octavia_lib.api.drivers import data_models, exceptions

from .harness.octavia_models import member, persistence, service

PROTOCOL = "OVN provider does not support {} protocol"
CIDRS = "OVN provider does not support allowed_cidrs option"
ALGORITHM = "OVN provider does not support {} algorithm"
PERSISTENCE = (
    "OVN provider does not support {} session persistence. Only SOURCE_IP type is supported."
)
MONITOR_OPTION = "OVN Load Balancer does not support different member monitor address or port."
BATCH_MONITOR_OPTION = "OVN provider does not support monitor options"
MIXING = (
    "OVN provider does not support mixing IPv4/IPv6 configuration within the same Load Balancer."
)
SUBNET = (
    "Subnet is required, or Loadbalancer associated with Pool must have a subnet, for Member {} "
    "with OVN Provider Driver if it is not the same as LB VIP subnet"
)
MONITOR_TYPE = (
    "OVN provider does not support {} health monitor type. Supported types: UDP-CONNECT, TCP"
)
NEEDS_OPTION = ". This type needs accept_http_monitors, in [ovn] or in a flavor."
STRANGER = SimpleNamespace(address="192.0.2.7", subnet_id=None)


@pytest.fixture
def refused(cloud):
    """Expect a refusal that changes nothing anywhere."""

    def state():
        return cloud.ovn.writes(), cloud.provider_ports(), len(cloud.sockets.messages)

    @contextlib.contextmanager
    def expect(text):
        before = state()
        with pytest.raises(exceptions.UnsupportedOptionError) as raised:
            yield
        assert raised.value.user_fault_string == raised.value.operator_fault_string == text
        # Draining the engine would bring out anything that had been queued.
        cloud.configure()
        assert state() == before

    return expect


@pytest.fixture
def lb(api, neutron, front):
    return api.create_lb(front, service(*neutron.servers(front, 2)))


def test_failover(api, lb, refused):
    with refused("OVN provider does not support loadbalancer failover"):
        api.driver().loadbalancer_failover(lb.id)


def test_listener_options(api, lb, refused):
    for protocol in ("HTTP", "HTTPS", "TERMINATED_HTTPS", "PROMETHEUS"):
        with refused(PROTOCOL.format(protocol)):
            api.create_listener(lb, protocol=protocol, allowed_cidrs=["10.0.0.0/8"])
    with refused(CIDRS):
        api.create_listener(lb, protocol_port=81, allowed_cidrs=["10.0.0.0/8"])
    with refused(CIDRS):
        api.update(lb.listeners[0], allowed_cidrs=["10.0.0.0/8"])


def test_pool_options(api, lb, refused):
    cookie = persistence("HTTP_COOKIE")
    for protocol in ("HTTP", "PROXY"):
        with refused(PROTOCOL.format(protocol)):
            api.create_pool(lb, protocol=protocol, lb_algorithm="ROUND_ROBIN")
    for algorithm in ("ROUND_ROBIN", "LEAST_CONNECTIONS"):
        with refused(ALGORITHM.format(algorithm)):
            api.create_pool(lb, lb_algorithm=algorithm, session_persistence=cookie)
        with refused(ALGORITHM.format(algorithm)):
            api.update(lb.pools[0], lb_algorithm=algorithm)
    for kind in ("HTTP_COOKIE", "APP_COOKIE"):
        with refused(PERSISTENCE.format(kind)):
            api.create_pool(lb, session_persistence=persistence(kind))
        with refused(PERSISTENCE.format(kind)):
            api.update(lb.pools[0], session_persistence=persistence(kind))


def test_member_monitor_options(api, neutron, front, lb, refused):
    new, kept = neutron.server(front), lb.members[0]
    for option in ({"monitor_address": "10.0.0.99"}, {"monitor_port": 9}):
        with refused(MONITOR_OPTION):
            api.create_member(lb.pools[0], STRANGER, **option)
        with refused(MONITOR_OPTION):
            api.update(kept, **option)
        with refused(BATCH_MONITOR_OPTION):
            api.set_members(lb.pools[0], [new, member(kept, **option)])


def test_member_of_the_other_ip_family(api, neutron, front6, lb, refused):
    six = neutron.server(front6)
    with refused(MIXING):
        api.create_member(lb.pools[0], six, subnet_id=None)
    with refused(MIXING):
        api.set_members(lb.pools[0], [*lb.members, six])

    other = api.create_lb(front6, service())
    with refused(MIXING):
        api.create_member(other.pools[0], lb.members[0])


def test_member_without_subnet_outside_the_vip_subnet(api, lb, refused):
    with refused(SUBNET.format("creation")):
        api.create_member(lb.pools[0], STRANGER)
    with refused(SUBNET.format("batch update")):
        api.set_members(lb.pools[0], [*lb.members, STRANGER])


def test_member_without_subnet_when_the_vip_subnet_is_gone(cloud, api, neutron, front, lb, refused):
    server = neutron.server(front)
    del neutron.subnets[front.id]
    cloud.configure()  # a worker that has never seen it

    with refused(SUBNET.format("creation")):
        api.create_member(lb.pools[0], server, subnet_id=None)


def test_a_member_that_a_single_call_let_in_without_subnet_can_be_deleted(cloud, api, front):
    cloud.configure(refuse_ineffective=False)
    lb = api.create_lb(front, service(STRANGER))

    cloud.configure()
    api.delete(lb.members[0])

    assert cloud.octavia.statuses(*lb.members) == ["DELETED"]


def test_monitor_types(api, lb, refused):
    for kind in ("HTTP", "HTTPS", "PING", "TLS-HELLO", "SCTP"):
        with refused(MONITOR_TYPE.format(kind) + NEEDS_OPTION * (kind != "SCTP")):
            api.create_monitor(lb.pools[0], type=kind)
    with refused("OVN provider health monitor type not specified."):
        api.create_monitor(lb.pools[0], type=data_models.Unset)


def test_single_call_is_checked_whole_and_leaves_nothing(api, neutron, front, front6, refused):
    server = neutron.server(front)
    for text, last in (
        (ALGORITHM.format("LEAST_CONNECTIONS"), {"lb_algorithm": "LEAST_CONNECTIONS"}),
        (PROTOCOL.format("HTTP"), {"protocol": "HTTP"}),
        (PERSISTENCE.format("HTTP_COOKIE"), {"session_persistence": persistence("HTTP_COOKIE")}),
        (MONITOR_TYPE.format("PING") + NEEDS_OPTION, {"monitor": {"type": "PING"}}),
    ):
        with refused(text):
            api.create_lb(
                front, service(server), service(server, ports=[81], **last), additional=[front6]
            )
    with refused(MONITOR_OPTION):
        api.create_lb(front, service(server, member(server, protocol_port=1, monitor_port=9)))


def test_single_call_checks_listeners_before_pools(api, front, refused):
    with refused(PROTOCOL.format("HTTP")):
        api.create_lb(
            front, service(lb_algorithm="ROUND_ROBIN"), service(ports=[81], protocol="HTTP")
        )


def test_refused_single_call_spares_the_users_port(api, neutron, front, refused):
    own = neutron.server(front, name="mine", device_owner="", device_id="")

    with refused(ALGORITHM.format("ROUND_ROBIN")):
        api.create_lb(front, service(lb_algorithm="ROUND_ROBIN"), vip_port_id=own.id)

    assert list(neutron.ports) == [own.id]


def test_l7_and_zones_are_not_implemented(api):
    driver = api.driver()
    for call in (
        lambda: driver.l7policy_create(data_models.L7Policy()),
        lambda: driver.l7rule_create(data_models.L7Rule()),
        lambda: driver.validate_availability_zone({}),
    ):
        with pytest.raises(exceptions.NotImplementedError):
            call()


def test_defaults_that_clients_send_are_accepted(api, octavia, lb):
    for port, cidrs in ((81, []), (82, None)):
        listener = api.create_listener(lb, protocol_port=port, allowed_cidrs=cidrs)
        api.update(listener, allowed_cidrs=cidrs, connection_limit=-1, timeout_client_data=50000)
    api.update(lb.members[0], monitor_address=None, monitor_port=None, weight=1, backup=False)

    assert octavia.provisioning(lb) == {"ACTIVE"}
