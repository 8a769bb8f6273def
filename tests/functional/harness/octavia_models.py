"""Octavia's records, and the data models that it builds from them for a provider."""

from octavia_lib.api.drivers import data_models

from .neutron import PROJECT, new_id
from .octavia_db import children

_COMMON = {"name": None, "admin_state_up": True, "project_id": PROJECT}
_COLUMNS = {
    "loadbalancers": {
        "description": None,
        "availability_zone": None,
        "flavor": None,
        "vip_address": None,
        "vip_network_id": None,
        "vip_subnet_id": None,
        "vip_port_id": None,
        "vip_qos_policy_id": None,
        "vip_sg_ids": [],
        "additional_vips": [],
    },
    "listeners": {
        "description": None,
        "loadbalancer_id": None,
        "protocol": "TCP",
        "protocol_port": 80,
        "default_pool_id": None,
        "allowed_cidrs": None,
        "connection_limit": -1,
        "timeout_client_data": 50000,
        "timeout_member_connect": 5000,
        "timeout_member_data": 50000,
        "timeout_tcp_inspect": 0,
        "insert_headers": {},
        "client_authentication": "NONE",
        "default_tls_container_ref": None,
        "l7policies": [],
    },
    "pools": {
        "description": None,
        "loadbalancer_id": None,
        "protocol": "TCP",
        "lb_algorithm": "SOURCE_IP_PORT",
        "session_persistence": None,
        "tls_enabled": False,
        "tls_container_ref": None,
    },
    "members": {
        "pool_id": None,
        "address": None,
        "protocol_port": 8080,
        "subnet_id": None,
        "weight": 1,
        "backup": False,
        "monitor_address": None,
        "monitor_port": None,
    },
    "healthmonitors": {
        "pool_id": None,
        "type": "TCP",
        "delay": 5,
        "timeout": 4,
        "max_retries": 2,
        "max_retries_down": 3,
        "http_method": None,
        "url_path": None,
        "expected_codes": None,
        "http_version": None,
        "domain_name": None,
    },
}
_MODELS = {
    "loadbalancers": (data_models.LoadBalancer, "loadbalancer_id"),
    "listeners": (data_models.Listener, "listener_id"),
    "pools": (data_models.Pool, "pool_id"),
    "members": (data_models.Member, "member_id"),
    "healthmonitors": (data_models.HealthMonitor, "healthmonitor_id"),
}
# Relations that Octavia has not loaded when it builds the old object of an update or a delete.
_LAZY = ("additional_vips", "session_persistence", "allowed_cidrs")


def new_record(kind, lb_id=None, **fields):
    assert set(fields) <= {*_COMMON, *_COLUMNS[kind]}, f"{kind} have no such field: {fields}"
    record_id = new_id()
    return {
        **_COMMON,
        **_COLUMNS[kind],
        **fields,
        "id": record_id,
        "kind": kind,
        "lb": lb_id or record_id,
        "provisioning_status": "PENDING_CREATE",
        "operating_status": "NO_MONITOR" if kind == "members" else "OFFLINE",
    }


def columns(record):
    return {key: record[key] for key in (*_COMMON, *_COLUMNS[record["kind"]])}


def partial(record, fields):
    """Build the new object of an update: its id, the fields of the request, and nothing else."""
    model, id_field = _MODELS[record["kind"]]
    known = {name: fields[name] for name in fields.keys() & vars(model())}  # by this octavia-lib
    return model(**{id_field: record["id"]}, **known)


def whole(records, record, lazy=False):
    """Build an object with all that is under it."""
    kind, own_id = record["kind"], record["id"]
    fields = {key: value for key, value in columns(record).items() if not (lazy and key in _LAZY)}

    def under(child_kind, **where):
        return [whole(records, child, lazy) for child in children(records, child_kind, **where)]

    if kind == "loadbalancers":
        fields |= {key: found for key in ("listeners", "pools") if (found := under(key, lb=own_id))}
    elif kind == "listeners" and not lazy:
        pool = records.get(record["default_pool_id"])
        fields["default_pool"] = whole(records, pool) if pool else None
    elif kind == "pools":
        fields["members"] = under("members", pool_id=own_id)
        fields["healthmonitor"] = next(iter(under("healthmonitors", pool_id=own_id)), None)
        if listeners := children(records, "listeners", default_pool_id=own_id):
            fields["listener_id"] = listeners[0]["id"]
    return partial(record, fields)


def for_create(records, record):
    """Build the argument of a load balancer create, whose pools were made before its listeners."""
    model = whole(records, record)
    model.additional_vips = model.additional_vips or data_models.Unset
    for pool in model.pools or ():
        pool.listener_id = data_models.Unset
    return model


def member(server, **fields):
    """Describe a member on a server, or on anything else with an address and a subnet id."""
    return {"address": server.address, "subnet_id": server.subnet_id} | fields


def service(*members, ports=(80,), protocol="TCP", monitor=None, **pool):
    """Describe a pool, its listeners and its monitor for a single-call create."""
    if monitor is not None:
        monitor = {"type": "UDP-CONNECT" if protocol in ("UDP", "SCTP") else "TCP"} | monitor
    return {
        "pool": {"protocol": protocol} | pool,
        "listeners": [{"protocol": protocol, "protocol_port": port} for port in ports],
        "members": [each if isinstance(each, dict) else member(each) for each in members],
        "monitor": monitor,
    }


def persistence(kind="SOURCE_IP", timeout=None):
    return {
        "type": kind,
        "cookie_name": None,
        "persistence_timeout": timeout,
        "persistence_granularity": None,
    }
