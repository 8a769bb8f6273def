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


def _at(address, port):
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def _monitored(pool):
    return bool(pool["healthmonitor"] and pool["healthmonitor"]["admin_state_up"])


def _wanted(pool):
    return [each for each in pool["members"] if each["admin_state_up"] and each["weight"]]


def _has_port(member):
    return not member["address"].endswith("99")


def _shares(pool, address):
    """By backend, the smallest whole numbers in the ratio of the weights."""
    members = [m for m in _wanted(pool) if (":" in m["address"]) == (":" in address)]
    if any(not m["backup"] and (_has_port(m) or not _monitored(pool)) for m in members):
        members = [m for m in members if not m["backup"]]
    unit = math.gcd(*(m["weight"] for m in members))
    return {_at(m["address"], m["protocol_port"]): m["weight"] // unit for m in members}


def expected(lb, protocol, floating_ips):
    """Where a protocol's packets go, which of its keys are checked, and whom OVN probes."""
    addresses = [lb["vip_address"], *(x["ip_address"] for x in lb["additional_vips"])]
    backends, checked = {}, {}
    for listener in (each for each in lb["listeners"] if each["protocol"] == protocol):
        if not (pool := find(lb, listener["default_pool_id"])):
            continue
        for address in (*addresses, *floating_ips):
            key = _at(address, listener["protocol_port"])
            is_up = lb["admin_state_up"] and listener["admin_state_up"] and pool["admin_state_up"]
            if is_up and (shares := _shares(pool, address)):
                backends[key] = shares
            if _monitored(pool):
                checked[key] = str(pool["healthmonitor"]["delay"])
    probed = {
        ipaddress.ip_address(member["address"])
        for pool in lb["pools"]
        if pool["protocol"] == protocol and _monitored(pool)
        for member in filter(_has_port, _wanted(pool))
    }
    return backends, checked, probed
