"""Octavia, and what its objects promise to clients, written without any of the provider's code.

It knows nothing of rows: ``datapath`` says what OVN does with those.
Objects are the dicts of Octavia's data models. A call is its name and its fields.
"""

import copy
import ipaddress
from fractions import Fraction


def new(vips):
    (address, port), *others = vips
    return {
        "loadbalancer_id": "lb",
        "vip_address": address,
        "vip_port_id": port,
        "vip_subnet_id": "a",
        "additional_vips": [{"ip_address": a, "port_id": p} for a, p in others],
        "admin_state_up": True,
        "listeners": [],
        "pools": [],
        "down": [],  # the targets that answer no probe
    }


def find(lb, pool_id):
    return next((pool for pool in lb["pools"] if pool["pool_id"] == pool_id), None)


def _put(items, key, fields):
    for item in items:
        if item[key] == fields[key]:
            return item.update(fields)
    return items.append(dict(fields))


def _drop(items, key, fields):
    items[:] = [item for item in items if item[key] != fields[key]]


def after(lb, call, fields):
    """Octavia's records once the call has been carried out."""
    lb, fields = copy.deepcopy((lb, fields))
    pool = find(lb, fields.get("pool_id"))
    match call:
        case "lb update":
            lb.update(fields)
        case "listener create" | "listener update":
            _put(lb["listeners"], "listener_id", fields)
        case "listener delete":
            _drop(lb["listeners"], "listener_id", fields)
        case "pool create":
            lb["pools"].append(fields | {"members": [], "healthmonitor": None})
        case "pool update":
            pool.update(fields)
        case "pool delete":
            _drop(lb["pools"], "pool_id", fields)
            for listener in lb["listeners"]:
                if listener["default_pool_id"] == fields["pool_id"]:
                    listener["default_pool_id"] = None
        case "member create" | "member update":
            _put(pool["members"], "member_id", fields)
        case "member delete":
            _drop(pool["members"], "member_id", fields)
        case "member batch":
            pool["members"] = fields["members"]
        case "monitor put":
            pool["healthmonitor"] = fields
        case "monitor delete":
            pool["healthmonitor"] = None
        case "server toggle":
            lb["down"] = sorted(set(lb["down"]) ^ {_target(fields)})
    return lb


def ids(lb):
    found = {"lb", *(each["listener_id"] for each in lb["listeners"])}
    for pool in lb["pools"]:
        found |= {pool["pool_id"], *(each["member_id"] for each in pool["members"])}
        found |= {pool["healthmonitor"]["healthmonitor_id"]} if pool["healthmonitor"] else set()
    return found


def marked(before, call, fields):
    """The ids that Octavia marks pending."""
    kind = call.split()[0]
    if kind in ("lb", "listener"):
        return {"lb", fields.get("listener_id", "lb")}
    pool_id = fields["pool_id"]
    found = {"lb", pool_id, fields.get("member_id"), fields.get("healthmonitor_id")} - {None}
    found |= {x["listener_id"] for x in before["listeners"] if x["default_pool_id"] == pool_id}
    if call == "member batch":
        found |= {x["member_id"] for x in (*fields["members"], *find(before, pool_id)["members"])}
    return found


def layer4(thing):
    return thing["protocol"].replace("HTTPS", "TCP")


def _at(address, port):
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def _monitored(pool):
    return bool(pool["healthmonitor"] and pool["healthmonitor"]["admin_state_up"])


def _wanted(pool):
    return [each for each in pool["members"] if each["admin_state_up"] and each["weight"]]


def _has_port(member):
    return not member["address"].endswith("99")


def _backend(member):
    return _at(member["address"], member["protocol_port"])


def _target(member):
    port = member["monitor_port"] or member["protocol_port"]
    return _at(
        ipaddress.ip_address(member["monitor_address"] or member["address"]).compressed, port
    )


def _served(lb):
    for listener in lb["listeners"]:
        pool = find(lb, listener["default_pool_id"])
        if pool and all(each["admin_state_up"] for each in (lb, listener, pool)):
            yield listener, pool


def _fails(lb, pool, member):
    return _monitored(pool) and (not _has_port(member) or _target(member) in lb["down"])


def promises(lb, floating_ips):
    """By protocol and address with port: each backend's share, and who must get nothing.

    Without a healthy member the shares are empty. The failing ones may then be tried all the same.
    """
    addresses = [lb["vip_address"], *(x["ip_address"] for x in lb["additional_vips"])]
    found = {}
    for listener, pool in _served(lb):
        for address in (*addresses, *floating_ips):
            wanted = [m for m in _wanted(pool) if (":" in m["address"]) == (":" in address)]
            healthy = [m for m in wanted if not _fails(lb, pool, m)]
            chosen = [m for m in healthy if not m["backup"]] or healthy
            total = sum(member["weight"] for member in chosen)
            shares = {_backend(m): Fraction(m["weight"], total) for m in chosen}
            front = layer4(listener).lower(), _at(address, listener["protocol_port"])
            found[front] = shares, set(map(_backend, wanted))
    return found


def targets(lb):
    """What must be probed: with which protocol, and where."""
    return {
        (pool["healthmonitor"]["type"].lower(), _target(member))
        for _, pool in _served(lb)
        if _monitored(pool)
        for member in filter(_has_port, _wanted(pool))
        if ":" not in member["address"] or lb["additional_vips"]
    }


def health(lb):
    """The operating status of each member that clients can be sent to, or could but for it."""
    found = {}
    for _, pool in _served(lb):
        for member in pool["members"]:
            if ":" in member["address"] and not lb["additional_vips"]:
                continue
            status = "ERROR" if _fails(lb, pool, member) else "ONLINE"
            status = status if _monitored(pool) else "NO_MONITOR"
            status = status if member["weight"] else "DRAINING"
            found[member["member_id"]] = status if member["admin_state_up"] else "OFFLINE"
    return found


def spreading(lb):
    """By listener's port: whether the hash has the client's port, and the persistence."""
    return {
        listener["protocol_port"]: (
            pool["lb_algorithm"] == "SOURCE_IP_PORT",
            kept and str(kept["persistence_timeout"] or 360),
        )
        for listener, pool in _served(lb)
        for kept in [pool["session_persistence"]]
    }


def _vip_for(lb, backend):
    """The VIP of the backend's IP version, or None."""
    addresses = [lb["vip_address"], *(x["ip_address"] for x in lb["additional_vips"])]
    return next((each for each in addresses if (":" in each) == ("[" in backend)), None)


def _listener(lb, id):
    return next((each for each in lb["listeners"] if each["listener_id"] == id), None)


def is_open(lb, listener_id):
    listener = _listener(lb, listener_id)
    return bool(listener and listener["admin_state_up"] and lb["admin_state_up"])


def front(lb, listener_id, backend):
    """The protocol, and the address with port, at which the backend's clients connect."""
    listener = _listener(lb, listener_id)
    return layer4(listener).lower(), _at(_vip_for(lb, backend), listener["protocol_port"])


def connections(lb):
    """Each listener's id, with each backend to which it may make lasting connections."""
    return {
        (listener["listener_id"], _backend(member))
        for listener, pool in _served(lb)
        for member in _wanted(pool)
        if listener["protocol"] != "UDP" and _vip_for(lb, _backend(member))
    }


def untried(before, lb):
    """The fronts and backends that a call adds to a monitored pool, beside a member that is up."""
    probed = {pool["pool_id"]: pool for _, pool in _served(before) if _monitored(pool)}
    for listener, pool in _served(lb):
        if not ((old := probed.get(pool["pool_id"])) and _monitored(pool)):
            continue
        tried = {member["member_id"] for member in _wanted(old) if not _fails(before, old, member)}
        up = {_vip_for(lb, _backend(m)) for m in _wanted(pool) if m["member_id"] in tried}
        known = {member["member_id"] for member in _wanted(old)}
        for member in _wanted(pool):
            backend = _backend(member)
            if member["member_id"] not in known and _vip_for(lb, backend) in up - {None}:
                yield front(lb, listener["listener_id"], backend), backend
