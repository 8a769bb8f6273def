"""What a driver call must find out before it answers, all within one short time limit."""

import contextlib
from collections.abc import Sequence

from ovn_lb_provider.clients import graph
from ovn_lb_provider.clients.graph import Fields
from ovn_lb_provider.clients.neutron import Subnet
from ovn_lb_provider.compat import cached_property
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.driver import refusals
from ovn_lb_provider.engine import Engine, gather
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.layout.decode import decode
from ovn_lb_provider.model.balancer import Balancer, Member

_FIRST_DUMP = 1  # seconds; if it takes longer, asking Octavia is quicker


class PoolContext:
    """Members and monitors name only their pool. The replica knows the rest, or else Octavia."""

    def __init__(self, engine: Engine, pool_id: str, balancer_id: str | None = None) -> None:
        self._engine = engine
        self._pool_id = pool_id
        self._given_id = balancer_id
        self._deadline = Deadline(engine.timing.request)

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
    def balancer(self) -> Balancer:
        id = self.balancer_id
        with contextlib.suppress(Outage):
            decoded = decode(id, self._engine.nb.read(id, stale=True))
            if decoded.balancer and not decoded.damage:
                return decoded.balancer
        return self._graph

    @cached_property
    def _graph(self) -> Balancer:
        engine, id = self._engine, self.balancer_id
        if found := self._deadline.enforce(
            "the driver agent",
            lambda _: gather.fetch_graph(engine.sockets, engine.neutron, engine.features, id),
        ):
            return found
        raise ProviderError(f"Octavia does not know load balancer {id}")

    @cached_property
    def _vip_subnet(self) -> tuple[str, Subnet] | None:
        engine, vip = self._engine, self.balancer.vips[0]

        def look_up(deadline: Deadline) -> tuple[str, Subnet] | None:
            place = engine.neutron.places([vip], deadline, afresh=True)[vip]
            ids = [place.subnet_id] if place else []
            subnets = engine.neutron.subnets(ids, deadline, afresh=True)
            return next(iter(subnets.items()), None)

        if found := self._deadline.enforce("Neutron", look_up):
            return found
        vip = self._graph.vips[0]  # its port may be gone; Octavia remembers the subnet
        return self._deadline.enforce("Neutron", look_up)

    def implied_subnet(self, member: Fields, occasion: str) -> str:
        """A member without a subnet is on the VIP's, or is refused."""
        if member.get("subnet_id"):
            return str(member["subnet_id"])
        if not self._vip_subnet or not self._vip_subnet[1].holds(member["address"]):
            refusals.no_subnet(occasion)
        return self._vip_subnet[0]

    def admit(self, members: Sequence[Fields], occasion: str) -> dict[str, Member]:
        admitted = {}
        for given in members:
            refusals.other_family(given, self.balancer.vips)
            implied = self.implied_subnet(given, occasion)
            # Octavia keeps the stored subnet of a member that a batch repeats without one.
            subnet_id = self._stored_subnet(given) or implied
            member = graph.member(given, subnet_id, self._engine.features)
            admitted[member.id] = member
        return admitted

    def revised(self, given: Fields) -> Member:
        """An existing member. Its subnet was settled when it was admitted."""
        subnet_id = given.get("subnet_id") or self._stored_subnet(given)
        return graph.member(given, subnet_id or self._graph_subnet(given), self._engine.features)

    def _stored_subnet(self, given: Fields) -> str:
        return _subnet_in(self.balancer, self._pool_id, given)

    def _graph_subnet(self, given: Fields) -> str:
        return _subnet_in(self._graph, self._pool_id, given)


def _subnet_in(balancer: Balancer, pool_id: str, given: Fields) -> str:
    pool = balancer.pools.get(pool_id)
    member = pool.members.get(given["member_id"]) if pool else None
    return member.subnet_id if member else ""
