"""Every field of Octavia's API is carried out, refused, or harmless."""

import inspect

import pytest
from octavia_lib.api.drivers import data_models, exceptions

from ovn_lb_provider.clients import convert

from .harness.octavia_models import member, persistence, service

Refused = exceptions.UnsupportedOptionError

_LABEL = "only a label"
_OWNER = "Octavia's to enforce"
_TLS_DETAIL = "Octavia fills it in, and it matters only with TLS, which is refused"
_SECRET = "Octavia loads it for a reference, which is refused"
_HTTP = "Octavia admits it only for HTTP and HTTPS monitors, which test_probers.py covers"
_PARENT = "it names the parent, which the call's place in the graph also does"
HARMLESS = {
    "name": _LABEL,
    "description": _LABEL,
    "project_id": _OWNER,
    "loadbalancer_id": _PARENT,
    "listener_id": _PARENT,
    "pool_id": _PARENT,
    "default_pool": "a copy of what default_pool_id names",
    "vip_network_id": "the VIP's port and subnet are on it",
    "timeout_tcp_inspect": "it only lets L7 policies wait for content",
    **dict.fromkeys(["tls_ciphers", "tls_versions", "alpn_protocols"], _TLS_DETAIL),
    **dict.fromkeys(
        ["http_method", "http_version", "url_path", "expected_codes", "domain_name"], _HTTP
    ),
    **dict.fromkeys(
        [
            "default_tls_container_data",
            "sni_container_data",
            "client_ca_tls_container_data",
            "client_crl_container_data",
            "tls_container_data",
            "ca_tls_container_data",
            "crl_container_data",
        ],
        _SECRET,
    ),
}
# A value that must change what the provider makes of the load balancer.
CARRIED_OUT = {
    "LoadBalancer": {
        "loadbalancer_id": "other",
        "admin_state_up": False,
        "flavor": {"accept_https": True},
        "listeners": [],
        "pools": [],
        "vip_address": "10.0.0.99",
        "vip_port_id": "other",
        "vip_subnet_id": "other",
        "additional_vips": [{"ip_address": "10.0.0.98", "port_id": "other"}],
    },
    "Listener": {
        "listener_id": "other",
        "admin_state_up": False,
        "default_pool_id": None,
        "protocol": "UDP",
        "protocol_port": 81,
    },
    "Pool": {
        "pool_id": "other",
        "admin_state_up": False,
        "healthmonitor": None,
        "lb_algorithm": "SOURCE_IP",
        "members": [],
        "protocol": "UDP",
        "session_persistence": persistence(),
    },
    "Member": {
        "member_id": "other",
        "address": "10.0.0.97",
        "admin_state_up": False,
        "backup": True,
        "protocol_port": 81,
        "subnet_id": "other",
        "weight": 2,
    },
    "HealthMonitor": {
        "healthmonitor_id": "other",
        "admin_state_up": False,
        "delay": 9,
        "max_retries": 9,
        "max_retries_down": 9,
        "timeout": 1,
        "type": "UDP-CONNECT",
    },
}
# A value that must get a 501 on default settings.
REFUSED = {
    "LoadBalancer": {"vip_sg_ids": ["group"], "vip_qos_policy_id": "policy"},
    "Listener": {
        "allowed_cidrs": ["192.0.2.0/24"],
        "connection_limit": 2,
        "timeout_client_data": 49_999,
        "timeout_member_connect": 4_999,
        "timeout_member_data": 1,
        "insert_headers": {"X-Forwarded-For": "true"},
        "l7policies": [data_models.L7Policy()],
        "client_authentication": "MANDATORY",
        "default_tls_container_ref": "secret",
        "sni_container_refs": ["secret"],
        "client_ca_tls_container_ref": "secret",
        "client_crl_container_ref": "secret",
        "hsts_max_age": 60,
        "hsts_include_subdomains": True,
        "hsts_preload": True,
    },
    "Pool": {
        "tls_enabled": True,
        "tls_container_ref": "secret",
        "ca_tls_container_ref": "secret",
        "crl_container_ref": "secret",
    },
    "Member": {"monitor_address": "10.0.0.96", "monitor_port": 81, "vnic_type": "direct"},
}
# Refused whole, by a method that the driver leaves to its base class.
UNIMPLEMENTED = {
    "L7Policy": "l7policy_create",
    "L7Rule": "l7rule_create",
    "availability_zone": "validate_availability_zone",
}
FIELDS = [
    (name, field)
    for name, model in vars(data_models).items()
    if inspect.isclass(model) and data_models.BaseDataModel in model.__bases__
    for field in vars(model())
]


def models(front):
    """One object of each kind, linked as in a single-call create."""
    monitor = data_models.HealthMonitor(
        healthmonitor_id="hm", pool_id="p", type="TCP", delay=5, timeout=4, max_retries=2
    )
    server = data_models.Member(member_id="m", address="10.0.0.11", protocol_port=80)
    pool = data_models.Pool(pool_id="p", protocol="TCP", members=[server], healthmonitor=monitor)
    listener = data_models.Listener(
        listener_id="l", protocol="TCP", protocol_port=80, default_pool_id="p"
    )
    lb = data_models.LoadBalancer(
        loadbalancer_id="lb",
        project_id="project",
        vip_address="10.0.0.100",
        vip_network_id=front.network_id,
        vip_subnet_id=front.id,
        listeners=[listener],
        pools=[pool],
    )
    return {type(each).__name__: each for each in (lb, listener, pool, server, monitor)}


def test_no_field_is_silently_ignored(api, neutron, front):
    port = neutron.server(front, device_owner="", device_id="")
    assert len(FIELDS) > 100
    for kind, field in FIELDS:
        kind = "LoadBalancer" if kind == "VIP" else kind  # the same fields
        made = models(front)
        lb = made["LoadBalancer"]
        lb.vip_port_id = port.id
        if field in CARRIED_OUT.get(kind, {}):
            made["Pool"].protocol = "SCTP" if field == "type" else "TCP"
            before = convert.balancer(convert.fields(lb))
            setattr(made[kind], field, CARRIED_OUT[kind][field])
            assert convert.balancer(convert.fields(lb)) != before, (kind, field)
        elif field in REFUSED.get(kind, {}):
            setattr(made[kind], field, REFUSED[kind][field])
            with pytest.raises((Refused, exceptions.NotImplementedError)):
                api.driver().loadbalancer_create(lb)
        elif method := UNIMPLEMENTED.get(kind) or UNIMPLEMENTED.get(field):
            with pytest.raises(exceptions.NotImplementedError):
                getattr(api.driver(), method)({})
        else:
            assert field in HARMLESS, f"what becomes of {kind}.{field}?"


def hashing(*fields):
    def edit(tables):
        tables["Load_Balancer"]["columns"]["selection_fields"]["type"]["key"]["enum"] = [
            "set",
            fields,
        ]

    return edit


def granular(timeout=None, mask="255.255.255.0"):
    return persistence(timeout=timeout) | {"persistence_granularity": mask}


@pytest.fixture
def lb(api, neutron, front):
    return api.create_lb(front, service(neutron.server(front)), service(protocol="SCTP"))


# By what the refusal must name.
CALLS = {
    "vip_sg_ids": [
        lambda api, front, lb, _: api.create_lb(front, vip_sg_ids=["group"]),
        lambda api, _front, lb, _: api.update(lb, vip_sg_ids=["group"]),
    ],
    "vip_qos_policy_id": [
        lambda api, front, lb, _: api.create_lb(front, vip_qos_policy_id="policy"),
        lambda api, _front, lb, _: api.update(lb, vip_qos_policy_id="policy"),
    ],
    "connection_limit": [
        lambda api, _front, lb, _: api.create_listener(lb, protocol_port=81, connection_limit=2),
        lambda api, _front, lb, _: api.update(lb.listeners[0], connection_limit=2),
    ],
    "Give at least 50000": [
        lambda api, _front, lb, _: api.update(lb.listeners[0], timeout_client_data=1000),
    ],
    "tls_enabled": [
        lambda api, front, lb, _: api.create_lb(front, service(tls_enabled=True)),
        lambda api, _front, lb, _: api.create_pool(lb, tls_enabled=True),
        lambda api, _front, lb, _: api.update(lb.pools[0], tls_enabled=True),
    ],
    "persistence_granularity": [
        lambda api, _front, lb, _: api.create_pool(lb, session_persistence=granular()),
        lambda api, _front, lb, _: api.update(lb.pools[1], session_persistence=granular()),
    ],
    "UDP-CONNECT on SCTP pools": [
        lambda api, front, lb, _: api.create_lb(front, service(protocol="SCTP", monitor={})),
        lambda api, _front, lb, _: api.create_monitor(lb.pools[1], type="UDP-CONNECT"),
    ],
    "Give the member a subnet_id": [
        lambda api, front, _, far: api.create_lb(front, service(member(far, subnet_id=None))),
    ],
}


@pytest.mark.parametrize("named", CALLS)
def test_a_refusal_names_the_cause_leaves_nothing_and_can_be_turned_off(
    cloud, api, ovn, neutron, front, back, lb, named
):
    far, before = neutron.server(back), (cloud.provider_ports(), ovn.writes())
    for call in CALLS[named]:
        with pytest.raises(Refused) as refusal:
            call(api, front, lb, far)
        assert named in refusal.value.user_fault_string
    assert (cloud.provider_ports(), ovn.writes()) == before

    cloud.configure(refuse_ineffective=False)
    for call in CALLS[named]:
        call(api, front, lb, far)


@pytest.mark.own_ovn(edit_nb_schema=hashing("ip_src", "ip_dst", "tp_src", "tp_dst"))
def test_source_ip_is_refused_where_it_would_send_all_ipv6_clients_to_one_member(
    api, front, front6
):
    lb = api.create_lb(front, service(), additional=[front6])
    for call in [
        lambda: api.create_lb(front6, service(lb_algorithm="SOURCE_IP")),
        lambda: api.create_pool(lb, lb_algorithm="SOURCE_IP"),
        lambda: api.update(lb.pools[0], lb_algorithm="SOURCE_IP"),
    ]:
        with pytest.raises(Refused) as refusal:
            call()
        assert "Use SOURCE_IP_PORT with SOURCE_IP session" in refusal.value.user_fault_string


def test_refusing_is_the_default_also_where_compatible_is_written_out(cloud, api, front):
    cloud.configure(features="compatible")
    with pytest.raises(Refused):
        api.create_lb(front, vip_sg_ids=["group"])


def test_what_is_stored_can_be_sent_again_removed_and_deleted(cloud, api, octavia, lb, caplog):
    listener, pool = lb.listeners[0], lb.pools[1]
    cloud.configure(refuse_ineffective=False)
    api.update(lb, vip_qos_policy_id="policy")
    api.update(listener, connection_limit=2, timeout_member_data=1000)
    api.update(pool, tls_enabled=True, session_persistence=granular())
    monitor = api.create_monitor(pool, type="UDP-CONNECT")
    assert "accepted without effect: connection_limit, timeout_member_data" in caplog.text

    cloud.configure()
    api.update(lb, name="resent", vip_qos_policy_id="policy")
    api.update(listener, admin_state_up=False, connection_limit=2, timeout_member_data=1000)
    api.update(pool, tls_enabled=True, session_persistence=granular(timeout=30))
    api.update(monitor, delay=9)
    with pytest.raises(Refused):
        api.update(listener, connection_limit=3)
    api.update(listener, connection_limit=-1)
    for each in monitor, pool, listener, lb:
        api.delete(each)
        assert octavia.status(each) == "DELETED"


def test_what_clients_send_unasked_passes(cloud, api, octavia, neutron, front, front6, lb):
    cloud.sections["haproxy_amphora"] = {
        "timeout_client_data": 20_000,
        "timeout_member_data": 90_000,
    }
    cloud.configure()
    port = neutron.server(front, device_owner="", device_id="", qos_policy_id="policy")

    made = api.create_lb(front, vip_port_id=port.id, vip_qos_policy_id="policy", vip_sg_ids=[])
    api.update(made, vip_sg_ids=[], vip_qos_policy_id=None)
    for fields in [
        {"connection_limit": 0, "timeout_member_connect": 0, "insert_headers": {}},
        {"timeout_client_data": 20_000, "timeout_member_data": 50_000},
        {"timeout_client_data": 3_600_000, "timeout_tcp_inspect": 10},
    ]:
        api.update(lb.listeners[0], **fields)
    api.update(lb.pools[1], tls_enabled=False, session_persistence=granular(mask="255.255.255.255"))
    beside = member(neutron.server(front6), subnet_id=None)
    dual = api.create_lb(front, service(beside, monitor={}), additional=[front6])

    assert octavia.statuses(made, dual.members[0]) == ["ACTIVE/ONLINE"] * 2
