"""Whom the Northbound rows let through to a member, worked out without the provider's code."""

import ipaddress
import re

_TABLES = (
    "Logical_Switch",
    "Logical_Router",
    "Logical_Switch_Port",
    "Logical_Router_Port",
    "Logical_Router_Policy",
    "Load_Balancer",
    "Load_Balancer_Group",
    "Port_Group",
    "ACL",
)


def _items(match, field):
    found = re.search(rf"{re.escape(field)} == {{([^}}]*)}}", match)
    return found[1].replace('"', "").split(", ") if found else []


def _drops(rule, client, address, protocol, port=None):
    ip = ipaddress.ip_address(client)
    sources = map(ipaddress.ip_network, _items(rule.match, f"ip{ip.version}.src"))
    return (
        rule.action == "drop"
        and not getattr(rule, "options", None)
        and any(ip in each for each in sources)
        and address in _items(rule.match, f"ip{ip.version}.dst")
        and (port in _items(rule.match, f"{protocol}.dst") if port else protocol in rule.match)
    )


class Rows:
    """One consistent reading of the database."""

    def __init__(self, ovn):
        self._tables = ovn.nb.find_in(*_TABLES)
        self._by_uuid = {row.uuid: row for rows in self._tables.values() for row in rows}

    def _get(self, uuids):
        return [self._by_uuid[each] for each in uuids]

    def _keys(self, holder, client, port):
        """Yield what a switch or router balances on this port for the client's IP version."""
        grouped = (
            x for group in self._get(holder.load_balancer_group) for x in group.load_balancer
        )
        for row in self._get([*holder.load_balancer, *grouped]):
            for key, backends in row.vips.items():
                address, _, number = key.rpartition(":")
                address = address.strip("[]")
                serving = not address.startswith(("0.0.0.", "100::"))
                if serving and number == str(port) and (":" in address) == (":" in client):
                    members = [x.rpartition(":")[0].strip("[]") for x in backends.split(",") if x]
                    yield row.protocol, address, members

    def _acls(self, ports, direction):
        groups = (x for x in self._tables["Port_Group"] if set(ports) & set(x.ports))
        return [(g, x) for g in groups for x in self._get(g.acls) if x.direction == direction]

    def admitting(self, client, port=80):
        """Return the names of the switches and routers where the client can get to a member."""
        found = set()
        for switch in self._tables["Logical_Switch"]:
            acls = [acl for _, acl in self._acls(switch.ports, "from-lport")]
            for protocol, address, _ in self._keys(switch, client, port):
                if not any(_drops(x, client, address, protocol, str(port)) for x in acls):
                    found.add(switch.name)
        for router in self._tables["Logical_Router"]:
            for key in self._keys(router, client, port):
                if not self._router_drops(router, client, port, *key):
                    found.add(router.name)
        return found

    def _router_drops(self, router, client, port, protocol, address, members):
        """Whether it does so for a packet from each of its ports, and from a new one."""
        policies = self._get(router.policies)
        lifting = [x for x in policies if x.action != "drop"]
        exempt = {name for x in lifting for name in _items(x.match, "inport")}
        peers = [x for x in self._tables["Logical_Switch_Port"] if f"lrp-{x.name}" in exempt]
        return (
            all(x.match.startswith("ct_mark.natted == 1 && inport ==") for x in lifting)
            and any(_drops(x, client, address, protocol, str(port)) for x in policies)
            and all(any(_drops(x, client, ip, protocol) for x in policies) for ip in members)
            and all(
                any(
                    f"outport == @{group.name} " in acl.match
                    and _drops(acl, client, address, protocol, str(port))
                    for group, acl in self._acls([peer.uuid], "to-lport")
                )
                for peer in peers
            )
        )

    def exempt(self, router):
        """Return the ids of the router's ports on which other clients are not dropped too."""
        (row,) = (x for x in self._tables["Logical_Router"] if x.name == router.nb_name)
        named = (name for x in self._get(row.policies) for name in _items(x.match, "inport"))
        return sorted(name.removeprefix("lrp-") for name in named)

    def remains(self):
        """Return the names of the tables that have a row of some filter."""
        anchors = [x for x in self._tables["Logical_Switch_Port"] if x.name.startswith("ovn-lb-")]
        tables = ["Logical_Router_Policy", "Load_Balancer_Group", "Port_Group", "ACL"]
        return [x for x in tables if self._tables[x]] + ["Logical_Switch_Port"] * bool(anchors)


def admitting(ovn, client, port=80):
    return Rows(ovn).admitting(client, port)
