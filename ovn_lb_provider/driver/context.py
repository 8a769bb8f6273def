"""What a driver call must find out before it answers, all within one short time limit."""

import contextlib
from collections.abc import Iterable, Sequence
from functools import partial

from ovn_lb_provider.clients import graph
from ovn_lb_provider.clients.graph import Fields
from ovn_lb_provider.clients.neutron import Subnet
from ovn_lb_provider.compat import cached_property
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.driver import refusals
from ovn_lb_provider.engine import Engine, gather, graphs
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.layout.decode import decode
from ovn_lb_provider.model.balancer import Balancer, Member, Vip, family
from ovn_lb_provider.model.features import Features

_FIRST_DUMP = 1  # seconds; if it takes longer, asking Octavia is quicker


class Context:
    """A call's load balancer, found only if needed: in the replica, or else from Octavia."""

    def __init__(self, engine: Engine, balancer_id: str | None) -> None:
        self._engine = engine
        self._given_id = balancer_id
        self._deadline = Deadline(engine.timing.request)

    @cached_property
    def balancer_id(self) -> str:
        return str(self._given_id)

    @cached_property
    def balancer(self) -> Balancer:
        id = self.balancer_id
        with contextlib.suppress(Outage):
            decoded = decode(id, self._engine.nb.read(id, stale=True))
            if decoded.balancer and not decoded.damage:
                return decoded.balancer
        return self.committed

    @cached_property
    def features(self) -> Features:
        return self._engine.features.under(self.balancer.flavor)

    @property
    def vips(self) -> tuple[Vip, ...]:
        return self.balancer.vips

    @cached_property
    def committed(self) -> Balancer:
        """The load balancer as Octavia had it before the call."""
        engine, id = self._engine, self.balancer_id
        fetch = partial(graphs.fetch, engine, id, find_subnets=False)
        if found := self._deadline.enforce("the driver agent", lambda _: fetch()):
            return found
        raise ProviderError(f"Octavia does not know load balancer {id}")

    def _holders(self, balancer: Balancer, addresses: Iterable[str]) -> dict[str, str]:
        self._engine.nb.wait(self._deadline.left, stale=True)
        ask = partial(graphs.holders, self._engine, balancer, addresses)
        found = self._deadline.enforce("Neutron", ask)
        return {address: refusals.one_subnet(address, ids) for address, ids in found.items()}

    def _vet_monitor_addresses(self, members: Iterable[Member]) -> None:
        """OVN sends a probe to the member's port, from an address on the member's subnet."""
        if asking := [member for member in members if member.monitor_address]:
            ask = partial(gather.member_ports, self._engine.ports, asking)
            ports = self._deadline.enforce("Neutron", ask)
            for member in asking:
                port, (ip, _) = ports.get((member.subnet_id, member.ip)), member.target
                if not (port and ip in port.addresses and family(ip) == family(member.ip)):
                    refusals.monitor_address(member)


class NewContext(Context):
    """Of a load balancer that is being created, and that only the call knows."""

    def __init__(self, engine: Engine, given: Fields) -> None:
        super().__init__(engine, given["loadbalancer_id"])
        self._given = given

    @cached_property
    def features(self) -> Features:
        return self._engine.features.under(graph.flavor(self._given))

    @property
    def vips(self) -> tuple[Vip, ...]:
        return graph.vips(self._given)

    def admit(self) -> Balancer:
        balancer = graphs.adopt(self._engine, self._given)
        if self.features.find_member_subnets:
            if addresses := {m.ip for m in balancer.members() if m.subnet_implied}:
                self._holders(balancer, addresses)
            balancer = graphs.with_subnets(self._engine, balancer, self._deadline)
        self._vet_monitor_addresses(balancer.members())
        return balancer


class PoolContext(Context):
    """Members and monitors name only their pool."""

    def __init__(self, engine: Engine, pool_id: str, balancer_id: str | None = None) -> None:
        super().__init__(engine, balancer_id)
        self._pool_id = pool_id

    @cached_property
    def balancer_id(self) -> str:
        if self._given_id:
            return self._given_id
        engine = self._engine
        with contextlib.suppress(Outage):
            engine.nb.wait(min(_FIRST_DUMP, self._deadline.left / 4), stale=True)
            for id in engine.nb.mentioning(self._pool_id, stale=True):
                return id
        return self._deadline.enforce(
            "the driver agent", lambda _: engine.sockets.owner(self._pool_id)
        )

    @cached_property
    def _vip_subnet(self) -> tuple[str, Subnet] | None:
        engine, vip = self._engine, self.balancer.vips[0]

        def look_up(deadline: Deadline) -> tuple[str, Subnet] | None:
            place = engine.places.of([vip], deadline, afresh=True)[vip]
            ids = [place.subnet_id] if place else []
            subnets = engine.subnets.by_id(ids, deadline, afresh=True)
            return next(iter(subnets.items()), None)

        if found := self._deadline.enforce("Neutron", look_up):
            return found
        vip = self.committed.vips[0]  # its port may be gone; Octavia remembers the subnet
        return self._deadline.enforce("Neutron", look_up)

    def _named_or_vips(self, member: Fields) -> str | None:
        if member.get("subnet_id"):
            return str(member["subnet_id"])
        found = self._vip_subnet
        return found[0] if found and found[1].holds(member["address"]) else None

    def release(self, member: Fields) -> None:
        """One whose subnet was found for it may go, even if that feature is off by now."""
        if self._named_or_vips(member) or self.features.find_member_subnets:
            return
        if self._stored_subnet(member) and not self._was_found(member):
            refusals.no_subnet(refusals.DELETION)

    def _was_found(self, given: Fields) -> bool:
        """Whether ``find_member_subnets`` gave the member its subnet."""
        if self._stored_subnet(given) in ("", self._vip_subnet and self._vip_subnet[0]):
            return False
        member = _member_in(self.committed, self._pool_id, given["member_id"])
        return bool(member and member.subnet_implied)

    def admit(self, members: Sequence[Fields], occasion: str) -> dict[str, Member]:
        subnet_ids = {}
        for given in members:
            refusals.other_family(given, self.vips)
            implied = self._named_or_vips(given)
            if not (implied or self.features.find_member_subnets or self._was_found(given)):
                refusals.no_subnet(occasion)
            # Octavia keeps the stored subnet of a member that a batch repeats without one.
            subnet_ids[given["member_id"]] = self._stored_subnet(given) or implied or ""
        homeless = {x["member_id"]: x["address"] for x in members if not subnet_ids[x["member_id"]]}
        if homeless:
            known = self._engine.places.project(self.balancer)
            found = self._holders(self.balancer if known else self.committed, homeless.values())
            subnet_ids |= {id: found[address] for id, address in homeless.items()}
        admitted = [graph.member(x, subnet_ids[x["member_id"]], self.features) for x in members]
        self._vet_moves(admitted)
        self._vet_new_targets(admitted)
        return {member.id: member for member in admitted}

    def _vet_moves(self, members: Iterable[Member]) -> None:
        """Octavia checks that the project may use a subnet only for the new members of a batch."""
        used = gather.subnet_ids(self.balancer.members())
        moving = (m for m in members if _member_in(self.balancer, self._pool_id, m.id))
        if ids := gather.subnet_ids(moving) - used:
            engine, balancer = self._engine, self.committed
            ask = partial(engine.subnets.by_id, ids, afresh=True)
            found = self._deadline.enforce("Neutron", ask)
            for id in sorted(ids):
                if id not in found or found[id].project_id != engine.places.project(balancer):
                    refusals.moved(id)

    def revised(self, given: Fields) -> Member:
        """An existing member. Its subnet was settled when it was admitted."""
        subnet_id = given.get("subnet_id") or self._stored_subnet(given)
        member = graph.member(given, subnet_id or self._graph_subnet(given), self.features)
        self._vet_new_targets([member])
        return member

    def _vet_new_targets(self, members: Iterable[Member]) -> None:
        def is_new(member: Member) -> bool:
            old = _member_in(self.balancer, self._pool_id, member.id)
            return not old or old.monitor_address != member.monitor_address

        self._vet_monitor_addresses(filter(is_new, members))

    def _stored_subnet(self, given: Fields) -> str:
        member = _member_in(self.balancer, self._pool_id, given["member_id"])
        return member.subnet_id if member else ""

    def _graph_subnet(self, given: Fields) -> str:
        find = partial(graphs.with_subnets, self._engine, self.committed)
        member = _member_in(
            self._deadline.enforce("Neutron", find), self._pool_id, given["member_id"]
        )
        return member.subnet_id if member else ""


def _member_in(balancer: Balancer, pool_id: str, id: str) -> Member | None:
    pool = balancer.pools.get(pool_id)
    return pool.members.get(id) if pool else None
