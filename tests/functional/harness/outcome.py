"""Rows, ports and statuses as lines of text that are equal whenever two runs ended alike.

Ids differ between runs, and so may the addresses of the ports that the provider makes. Each is
replaced by a label that says what it belongs to.
"""

import json
import re
from collections import Counter

_ID_OR_ADDRESS = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d+(?:\.\d+){3}")
_TIME = re.compile(r"(?<=: )\d{10}\b")
_DRAINING_ID = re.compile(r"member_[0-9a-f-]{36}")
_PORT_FIELDS = ("name", "device_owner", "device_id", "project_id", "admin_state_up", "fixed_ips")
_ROW_MAPS = ("vips", "ip_port_mappings", "external_ids", "options")


def outcome(cloud):
    records, ports = cloud.octavia.view(), cloud.neutron.named("")
    labels = _labels(cloud, records, ports)
    lines = [*_statuses(records), *_ports(cloud, ports), *_rows(cloud.ovn.nb)]
    lines += [f"{record['kind']} vanished with a parent" for record in cloud.octavia.leaked]
    return Counter(_relabel(line, labels) for line in lines)


def differences(found, expected):
    return [
        *(f"missing: {line}" for line in sorted(expected - found)),
        *(f"surplus: {line}" for line in sorted(found - expected)),
    ]


def _relabel(text, labels):
    return _ID_OR_ADDRESS.sub(lambda match: labels.get(match[0], match[0]), text)


def _labels(cloud, records, ports):
    labels, made = {}, Counter()
    for id, record in records.items():
        made[record["kind"]] += 1
        labels[id] = f"<{record['kind'][:-1]} {made[record['kind']]}>"
    for number, subnet in enumerate(list(cloud.neutron.subnets.values()), 1):
        labels |= {subnet.id: f"<subnet {number}>", subnet.network_id: f"<network {number}>"}
    for port in ports:
        address = port["fixed_ips"][0]["ip_address"]
        name = _relabel(port["name"], labels) or address
        labels[port["id"]] = f"<port {name}>"
        if port["name"].startswith("ovn-lb-"):
            labels[address] = f"<address of {name}>"
        elif port["device_id"]:
            labels.setdefault(port["device_id"], f"<device at {name}>")
    return labels


def _statuses(records):
    for id, record in records.items():
        yield f"{id} is {record['provisioning_status']}/{record['operating_status']}"


def _ports(cloud, ports):
    probe_mac = cloud.ovn.probe_mac
    for port in ports:
        fields = {name: port[name] for name in _PORT_FIELDS}
        yield f"port {fields}, probes' MAC: {port['mac_address'] == probe_mac}"


def _rows(nb):
    checks = {check.uuid: check for check in nb.find("Load_Balancer_Health_Check")}
    holders = nb.find("Logical_Switch") + nb.find("Logical_Router")
    for row in nb.find("Load_Balancer"):
        title = f"row {row.name} {row.protocol}"
        yield f"{title} hashes {row.selection_fields}"
        for column in _ROW_MAPS:
            for key, value in getattr(row, column).items():
                yield from (f"{title} {column} {key} = {item}" for item in _items(value))
        for check in filter(None, map(checks.get, row.health_check)):
            yield f"{title} checks {check.vip} {check.options} {check.external_ids}"
        yield from (f"{title} is on {x.name}" for x in holders if row.uuid in x.load_balancer)
    for nat in nb.find("NAT"):
        yield f"NAT {nat.external_ip} {nat.logical_ip} {nat.logical_port} {nat.external_mac}"


def _items(value):
    """Split a JSON object, since the order of its keys may follow the ids.

    Times are left out, and so are the ids of draining members, whose records may be gone.
    """
    if value.startswith("{"):
        found = json.loads(_TIME.sub("0", _DRAINING_ID.sub("", value)))
        return [
            f"{key}: {sorted(item) if isinstance(item, dict) else item}"
            for key, item in found.items()
        ] or [value]
    return [value]
