"""Finding out the facts that rendering needs, in a number of requests that members do not grow."""

from collections.abc import Iterable, Set

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine import probe_ports
from ovn_lb_provider.engine.core import Engine
from ovn_lb_provider.layout import keys, spread
from ovn_lb_provider.layout.ports import Port
from ovn_lb_provider.layout.rows import Rows
from ovn_lb_provider.layout.surroundings import Surroundings
from ovn_lb_provider.model.balancer import Balancer, Member, Probe, family
from ovn_lb_provider.model.health import Findings

# What a dry run assumes for a probe port that it does not make.
UNALLOCATED = {4: "0.0.0.0", 6: "::"}


def subnet_ids(members: Iterable[Member]) -> set[str]:
    return {member.subnet_id for member in members if member.subnet_id}


def surroundings(
    engine: Engine, rows: Rows, views: list[Balancer], deadline: Deadline, *, ask: bool
) -> Surroundings:
    """``views`` are the load balancer before and after. Without ``ask``, Neutron is left alone."""
    members = [member for view in views for member in view.members()]
    vips, ids = views[-1].vips, subnet_ids(members)
    topology = None
    if ask or engine.neutron.knows(vips[0], ids):
        place = engine.neutron.places(vips[:1], deadline, afresh=ask)[vips[0]]
        others = ids - {place.subnet_id} if place else ids
        subnets = engine.neutron.subnets(others, deadline, afresh=ask)
        switches = {id: keys.NEUTRON_PREFIX + each.network_id for id, each in subnets.items()}
        topology = engine.nb.topology(rows, place, switches | dict([place] if place else []))
    return Surroundings(
        topology=topology,
        floating_ips=engine.nb.floating_ips(vips),
        member_nats=engine.nb.member_nats(members),
        hashes_ipv6=engine.nb.hashes_ipv6,
    )


def row_options(engine: Engine) -> frozenset[str]:
    asked = {
        spread.REJECT: engine.features.reject_without_backends,
        spread.FLUSH: engine.features.flush_udp_connections,
    }
    return frozenset(name for name, on in asked.items() if on)


def member_ports(
    engine: Engine, members: list[Member], deadline: Deadline
) -> dict[tuple[str, str], Port]:
    """The ports that have the members' addresses or their probes', by subnet and address."""
    subnets = engine.neutron.subnets(subnet_ids(members), deadline)
    wanted: dict[str, set[str]] = {}
    for member in members:
        if subnet := subnets.get(member.subnet_id):
            ips = wanted.setdefault(subnet.network_id, set())
            ips.update([member.ip, member.probe.source] if member.probe else [member.ip])
    return {
        (port.addresses[ip], ip): port
        for network_id, ips in wanted.items()
        for ip, port in engine.neutron.ports_at(network_id, ips, deadline).items()
    }


class Prospector:
    """Finds the ports of monitored members, and the port that each is probed from."""

    def __init__(self, engine: Engine, deadline: Deadline, *, dry_run: bool) -> None:
        self._engine = engine
        self._deadline = deadline
        self._dry_run = dry_run
        self.chosen: dict[str, Port] = {}  # the probe ports that were newly relied on, by subnet

    def findings(self, balancer: Balancer, recheck: Set[str]) -> Findings:
        """A stored mapping is believed unless its member is to be rechecked."""
        monitored = [member for _, member in balancer.monitored_members()]
        members = [m for m in monitored if m.probe is None or m.id in recheck]
        if not members:
            return Findings()
        ports = member_ports(self._engine, members, self._deadline)
        held = {m.id: port for m in members if (port := ports.get((m.subnet_id, m.ip)))}

        # A source that is in use stays, even if it is the DHCP port that old releases borrowed.
        sources = {
            m.subnet_id: m.probe.source for m in monitored if m.probe and m.id not in recheck
        }
        valid = {
            m.id: m.probe.source
            for m in members
            if m.probe and _lends(ports.get((m.subnet_id, m.probe.source)))
        }
        lacking = {m.subnet_id: held[m.id] for m in members if m.id in held and m.id not in valid}
        sources |= self._sources({id: port for id, port in lacking.items() if id not in sources})

        probes = {
            m.id: Probe(held[m.id].id, valid.get(m.id) or sources[m.subnet_id])
            if m.id in held
            else None
            for m in members
        }
        return Findings(probes, frozenset(port.id for port in held.values() if not port.enabled))

    def _sources(self, neighbours: dict[str, Port]) -> dict[str, str]:
        """``neighbours`` has a member's port for each subnet."""
        existing = probe_ports.find(self._engine, neighbours, self._deadline)
        sources = {}
        for subnet_id, neighbour in neighbours.items():
            port = next((each for each in existing if each.probes == subnet_id), None)
            if port is None and self._dry_run:
                sources[subnet_id] = UNALLOCATED[family(neighbour.address_on(subnet_id) or "")]
                continue
            port = port or probe_ports.create(self._engine, subnet_id, neighbour, self._deadline)
            self.chosen[subnet_id] = port
            sources[subnet_id] = str(port.address_on(subnet_id))
        return sources


def _lends(port: Port | None) -> bool:
    """Whether probes may come from the port's address. A server's would lose its traffic."""
    return bool(port and (port.probes or port.device_owner.startswith("network:")))
