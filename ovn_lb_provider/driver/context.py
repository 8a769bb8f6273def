"""What a driver call must find out before it answers, all within one short time limit."""

import contextlib
from collections.abc import Iterable, Sequence
from functools import partial

from ovn_lb_provider import settings
from ovn_lb_provider.cached import cached_property
from ovn_lb_provider.clients import convert
from ovn_lb_provider.clients.convert import Fields
from ovn_lb_provider.clients.ineffective import Ineffective
from ovn_lb_provider.clients.neutron import Subnet
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.driver import refusals
from ovn_lb_provider.engine import Engine, gather
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.model.balancer import Balancer, Member, Pool, Ref, Vip, family
from ovn_lb_provider.model.cost import Limits
from ovn_lb_provider.model.features import Features
from ovn_lb_provider.nbformat import spread
from ovn_lb_provider.nbformat.decode import decode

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
    def limits(self) -> Limits:
        return settings.limits(self._engine.conf)

    @property
    def ineffective(self) -> Ineffective:
        return self._engine.ineffective

    @property
    def vips(self) -> tuple[Vip, ...]:
        return self.balancer.vips

    def in_effect(self, pool_id: str | None = None) -> Balancer:
        """The load balancer before the call, with the persistence that its rows give each pool.

        Octavia is asked if the replica lacks the pool, as after another worker has just made it.
        """
        found = self.balancer
        if pool_id and pool_id not in found.pools:
            found = self.committed
        try:
            return spread.in_effect(found, self._engine.nb.read(found.id, stale=True))
        except Outage:  # then it is Octavia's graph, which states the persistence
            return found

    @cached_property
    def committed(self) -> Balancer:
        """The load balancer as Octavia had it before the call."""
        return self._engine.graphs.adopt(self._committed_fields)

    @cached_property
    def _committed_fields(self) -> Fields:
        engine, id = self._engine, self.balancer_id
        if found := self._deadline.enforce(
            "the driver agent", lambda _: engine.sockets.balancer(id)
        ):
            return found
        raise ProviderError(f"Octavia does not know load balancer {id}")

    @cached_property
    def _committed_objects(self) -> dict[Ref, Fields]:
        return dict(convert.objects(self._committed_fields))

    def stored(self, ref: Ref, old: Fields, names: Iterable[str]) -> Fields:
        """An object before the call. Octavia is asked if ``old`` lacks one of the named fields."""
        return old if set(names) <= old.keys() else self._committed_objects.get(ref, {})

    def pool(self, id: str) -> Pool | None:
        """Octavia is asked if the replica lacks it, as after another worker has just made it."""
        return self.balancer.pools.get(id) or self.committed.pools.get(id)

    def _holders(
        self, balancer: Balancer, addresses: Iterable[str], *, routed: bool
    ) -> dict[str, list[str]]:
        ask = partial(self._engine.graphs.holders, balancer, addresses, routed=routed)
        return self._deadline.enforce("Neutron", ask)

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
        return self._engine.features.under(convert.flavor(self._given))

    @property
    def vips(self) -> tuple[Vip, ...]:
        return convert.vips(self._given)

    def has_policy_of_its_port(self) -> bool:
        """Whether ``vip_qos_policy_id`` is only Octavia's copy of that of the user's VIP port."""
        if not (policy_id := self._given.get("vip_qos_policy_id")):
            return False
        read = partial(self._engine.neutron.port, self._given["vip_port_id"])
        return bool(self._deadline.enforce("Neutron", read).qos_policy_id == policy_id)

    def admit(self) -> Balancer:
        balancer = self._engine.graphs.adopt(self._given)
        if addresses := sorted({m.ip for m in balancer.members() if m.subnet_implied}):
            finding = self.features.find_member_subnets
            holders = self._holders(balancer, addresses, routed=finding)
            for address, ids in holders.items():
                if finding:
                    refusals.one_subnet(address, ids)
                elif not ids and self.features.refuse_ineffective:
                    refusals.outside_vip_subnets(address)
            balancer = balancer.with_subnets(holders)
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

    def admit(self, members: Sequence[Fields], occasion: str) -> dict[str, Member]:
        subnet_ids = {}
        for given in members:
            refusals.other_family(given, self.vips)
            # Octavia keeps the stored subnet of a member that a batch repeats without one.
            subnet_id = self._stored_subnet(given) or self._named_or_vips(given)
            if not (subnet_id or self.features.find_member_subnets):
                refusals.no_subnet(occasion)
            subnet_ids[given["member_id"]] = subnet_id or ""
        homeless = {x["member_id"]: x["address"] for x in members if not subnet_ids[x["member_id"]]}
        if homeless:
            known = self._engine.places.project(self.balancer)
            balancer = self.balancer if known else self.committed
            found = self._holders(balancer, homeless.values(), routed=True)
            subnet_ids |= {id: refusals.one_subnet(ip, found[ip]) for id, ip in homeless.items()}
        admitted = [convert.member(x, subnet_ids[x["member_id"]]) for x in members]
        self._vet_moves(admitted)
        self._vet_new_targets(admitted)
        return {member.id: member for member in admitted}

    def drained(self, members: Iterable[Member]) -> frozenset[str]:
        """The members whose weight a batch changes to 0. Octavia is asked if they serve now."""

        def had_weight(member: Member, view: Balancer) -> bool:
            old = _member_in(view, self._pool_id, member.id)
            return bool(old and old.weight)

        zero = [m for m in members if not m.weight and had_weight(m, self.balancer)]
        return frozenset(member.id for member in zero if had_weight(member, self.committed))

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
        member = convert.member(given, subnet_id or self._graph_subnet(given))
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
        find = partial(self._engine.graphs.with_subnets, self.committed)
        member = _member_in(
            self._deadline.enforce("Neutron", find), self._pool_id, given["member_id"]
        )
        return member.subnet_id if member else ""


def _member_in(balancer: Balancer, pool_id: str, id: str) -> Member | None:
    pool = balancer.pools.get(pool_id)
    return pool.members.get(id) if pool else None
