"""Octavia, and what its objects mean in OVN, written without any of the provider's code.

Objects are the dicts of Octavia's data models. A call is its name and its fields.
"""

import copy
import ipaddress
import math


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


def _is_apart(pool):
    moved = any(
        m["monitor_address"] or m["monitor_port"] not in (None, m["protocol_port"])
        for m in pool["members"]
    )
    return _monitored(pool) and (moved or pool["healthmonitor"]["type"] != layer4(pool))


def _enabled(pool, address):
    same_version = (m for m in pool["members"] if (":" in m["address"]) == (":" in address))
    return [member for member in same_version if member["admin_state_up"]]


def _shares(pool, address, sticky):
    """By backend, the smallest whole numbers in the ratio of the weights."""
    members = [m for m in _enabled(pool, address) if m["weight"]]
    alive = [m for m in members if _has_port(m) or not _monitored(pool)]
    if any(not m["backup"] for m in alive):
        members = [m for m in members if not m["backup"]]
    if (sticky and alive) or _is_apart(pool):
        members = [m for m in members if m in alive]
    unit = math.gcd(*(m["weight"] for m in members))
    return {_backend(m): m["weight"] // unit for m in members}


def expected(lb, protocol, floating_ips):
    """Where a protocol's packets go, who is parked, which keys are checked, and who is probed."""
    addresses = [lb["vip_address"], *(x["ip_address"] for x in lb["additional_vips"])]
    sticky = any(x["session_persistence"] for x in lb["pools"] if layer4(x) == protocol)
    backends, checked = {}, {}
    for listener in (each for each in lb["listeners"] if layer4(each) == protocol):
        if not (pool := find(lb, listener["default_pool_id"])):
            continue
        if lb["flavor"]["separate_pools"]:
            sticky = bool(pool["session_persistence"])
        is_up = lb["admin_state_up"] and listener["admin_state_up"] and pool["admin_state_up"]
        for address in (*addresses, *floating_ips):
            keys = [_at(address, listener["protocol_port"])]
            if is_up and (enabled := _enabled(pool, address)):
                shares = backends[keys[0]] = _shares(pool, address, sticky)
                idle = [m for m in enabled if _backend(m) not in shares]
                if idle and address in addresses:
                    lot = _at("100::1" if ":" in address else "0.0.0.1", listener["protocol_port"])
                    backends[lot] = dict.fromkeys(map(_backend, idle), 1)
                    keys += [lot] * any(m["weight"] and _has_port(m) for m in idle)
            if _monitored(pool) and not _is_apart(pool):
                checked |= dict.fromkeys(keys, str(pool["healthmonitor"]["delay"]))
    probed = {
        ipaddress.ip_address(member["address"])
        for pool in lb["pools"]
        if layer4(pool) == protocol and _monitored(pool)
        for member in filter(_has_port, _wanted(pool))
    }
    return backends, checked, probed


def _served(lb):
    for listener in lb["listeners"]:
        pool = find(lb, listener["default_pool_id"])
        if pool and all(each["admin_state_up"] for each in (lb, listener, pool)):
            yield listener, pool


def targets(lb):
    """What is probed in place of a backend: with which protocol, where, and how often."""
    return {
        (
            pool["healthmonitor"]["type"].lower(),
            _target(member),
            str(pool["healthmonitor"]["delay"]),
        )
        for _, pool in _served(lb)
        if _is_apart(pool)
        for member in filter(_has_port, _wanted(pool))
    }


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
