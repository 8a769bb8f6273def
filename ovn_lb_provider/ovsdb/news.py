"""From changes in the Northbound replica to the load balancers that they may concern."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from ovn_lb_provider.layout import keys
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ovsdb.operations import BALANCERS, ROUTERS, SWITCHES
from ovn_lb_provider.ovsdb.replica import Event
from ovn_lb_provider.ovsdb.tables import INTERFACES, NATS


@dataclass
class News:
    changed: set[str] = field(default_factory=set)
    # Neutron updates a floating IP by deleting its row and adding it again, so these can wait.
    lost_floating_ip: set[str] = field(default_factory=set)
    # By load balancer: (router, switch).
    unplugged: dict[str, set[tuple[str, str]]] = field(default_factory=dict)
    # Switches that may have gained or lost a port.
    switches: set[str] = field(default_factory=set)
    # Switches that gained or lost a router interface, or a subnet of one. No row records that its
    # VIP is on a provider network, so ``changed`` lacks those load balancers.
    rewired: set[str] = field(default_factory=set)


def interpret(nb: Northbound, events: list[Event]) -> News:
    """Call with the replica locked."""
    news = News()
    former_owners = {
        port: event.uuid
        for event in events
        if event.table == ROUTERS
        for port in event.keys["ports"][0]
    }
    for event in events:
        gone = {name: old - new for name, (old, new) in event.keys.items()}
        moved = {name: old ^ new for name, (old, new) in event.keys.items()}
        either = {name: old | new for name, (old, new) in event.keys.items()}
        if event.table == BALANCERS:
            news.changed.update(map(str, gone["name"]), _named(nb, [event.uuid]))
        elif event.table == SWITCHES:
            news.changed |= _named(nb, moved["balancers"]) | _mentioning(nb, moved["name"])
            news.switches.update(map(str, either["name"]))
        elif event.table == ROUTERS:
            news.changed |= _named(nb, (either if moved["ports"] else moved)["balancers"])
        elif event.table == NATS:
            concerned = _mentioning(nb, either["port"] | either["address"])
            (news.lost_floating_ip if gone["port"] else news.changed).update(concerned)
        elif event.table == INTERFACES:
            routers = nb.find(ROUTERS, "ports", event.uuid)
            if former := nb.rows(ROUTERS).get(former_owners.get(event.uuid)):  # type: ignore[arg-type]
                routers.append(former)
            news.changed |= _mentioning(nb, either["subnets"] | either["switch"])
            news.changed |= _on_switches(nb, either["switch"])
            if moved["switch"] or moved["subnets"]:
                news.rewired.update(str(name) for name in either["switch"] if name)
            for router in routers:
                for id in _named(nb, router.load_balancer):
                    news.changed.add(id)
                    for switch in either["switch"] if gone["subnets"] else gone["switch"]:
                        news.unplugged.setdefault(id, set()).add((router.name, str(switch)))
    return news


def _named(nb: Northbound, uuids: Iterable[Any]) -> set[str]:
    rows = nb.rows(BALANCERS)
    return _ours(rows[uuid] for uuid in uuids if uuid in rows)


def _mentioning(nb: Northbound, mentions: Iterable[Hashable]) -> set[str]:
    return _ours(row for key in mentions for row in nb.find(BALANCERS, "mentions", key))


def _on_switches(nb: Northbound, names: Iterable[Hashable]) -> set[str]:
    switches = [switch for name in names for switch in nb.find(SWITCHES, "name", name)]
    return _named(nb, (uuid for switch in switches for uuid in switch.load_balancer))


def _ours(rows: Iterable[Any]) -> set[str]:
    return {row.name for row in rows if keys.is_ours(row.external_ids)}
