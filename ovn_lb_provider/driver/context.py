"""The look-ups that a driver call makes before it answers, all within one short time limit.

* rows: the load balancer's rows in OVN's Northbound database, which are quick to read.
* graph: the load balancer as Octavia has committed it, so without the open call. Octavia's driver
  agent supplies it.
* ``given``: an object's fields, as Octavia passed them to the driver.
* admit: check new objects, settle their members' subnets, and convert them to our model.

Each function of ``refusals`` either raises ``UnsupportedOptionError`` or lets the call go on.
"""

import contextlib
from collections.abc import Iterable, Sequence
from functools import partial

from ovn_lb_provider.cached import cached_property
from ovn_lb_provider.clients import convert
from ovn_lb_provider.clients.convert import Fields
from ovn_lb_provider.clients.ineffective import Ineffective
from ovn_lb_provider.clients.neutron import Subnet
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.driver import refusals, transaction
from ovn_lb_provider.engine import Engine, gather
from ovn_lb_provider.errors import Outage, ProviderError
from ovn_lb_provider.model.addresses import family
from ovn_lb_provider.model.balancer import Balancer, Vip
from ovn_lb_provider.model.cost import Limits
from ovn_lb_provider.model.features import Features
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.model.pool import Pool
from ovn_lb_provider.model.refs import Ref
from ovn_lb_provider.nbformat import spread
from ovn_lb_provider.nbformat.decode import decode
from ovn_lb_provider.nbformat.rows import Rows

_PATIENCE = 1  # seconds to wait for the rows; after that, Octavia is quicker


class Context:
    """A call's load balancer and its settings. Each is looked up only when first needed."""

    def __init__(self, engine: Engine, balancer_id: str | None) -> None:
        self._engine = engine
        self._given_id = balancer_id
        self._deadline = Deadline(engine.timing.request)

    @cached_property
    def balancer_id(self) -> str:
        return str(self._given_id)

    @cached_property
    def rows(self) -> Rows | None:
        """The load balancer's rows, or None if OVN does not tell at once."""
        nb, id = self._engine.nb, self.balancer_id
        with contextlib.suppress(Outage):
            deadline = self._deadline.at_most(min(_PATIENCE, self._deadline.left / 4))
            nb.wait(deadline.left, stale=True)
            return nb.read(id, deadline)
        return None

    @cached_property
    def balancer(self) -> Balancer:
        """The load balancer before the call: from the rows if undamaged, else the graph."""
        decoded = decode(self.balancer_id, self.rows or ())
        return decoded.balancer if decoded.balancer and not decoded.damage else self.committed

    @cached_property
    def features(self) -> Features:
        """The optional features that are on: the operator's options, overridden by the flavor."""
        return self._engine.features.under(self.balancer.flavor)

    @property
    def limits(self) -> Limits:
        return self._engine.limits

    @property
    def ineffective(self) -> Ineffective:
        return self._engine.ineffective

    @property
    def vips(self) -> tuple[Vip, ...]:
        return self.balancer.vips

    def in_effect(self, pool_id: str | None = None) -> Balancer:
        """Return the load balancer before the call, with the persistence that OVN gives its pools.

        It starts from the graph if the rows lack ``pool_id``, as when that pool's creation failed.
        """
        found = self.balancer
        if pool_id and pool_id not in found.pools:
            found = self.committed
        return spread.in_effect(found, self.rows) if self.rows else found

    @cached_property
    def committed(self) -> Balancer:
        """The graph: the load balancer as Octavia had it before the call."""
        return self._engine.graphs.adopt(self._committed_fields)

    @cached_property
    def _committed_fields(self) -> Fields:
        """The graph as Octavia's own fields. Raises if Octavia has no such load balancer."""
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
        """Return an object's fields before the call: ``old``, if it has all of ``names``.

        Otherwise they come from the graph, and are empty if the graph lacks the object.
        """
        return old if set(names) <= old.keys() else self._committed_objects.get(ref, {})

    def pool(self, id: str) -> Pool | None:
        """Return the pool before the call, or None if it does not exist.

        The graph is tried if the rows lack the pool, as when its creation failed.
        """
        return self.balancer.pools.get(id) or self.committed.pools.get(id)

    def _subnets_holding(
        self, balancer: Balancer, addresses: Iterable[str], *, routed: bool
    ) -> dict[str, list[str]]:
        """Return, for each address, the ids of the subnets that hold it. The list may be empty.

        The VIPs' subnets are tried, and with ``routed`` then the project's subnets on the VIPs'
        routers.
        """
        ask = partial(self._engine.graphs.holders, balancer, addresses, routed=routed)
        return self._deadline.enforce("Neutron", ask)

    def _check_monitor_addresses(self, members: Iterable[Member]) -> None:
        """Refuse a ``monitor_address`` that is not on its member's port, or of another IP version.

        OVN sends a probe to the member's port, from an address on the member's subnet.
        """
        if asking := [member for member in members if member.monitor_address]:
            ask = partial(gather.member_ports, self._engine.ports, asking)
            ports = self._deadline.enforce("Neutron", ask)
            for member in asking:
                port, (ip, _) = ports.get((member.subnet_id, member.ip)), member.target
                if not (port and ip in port.addresses and family(ip) == family(member.ip)):
                    refusals.monitor_address(member)


class NewContext(Context):
    """The context of a load balancer that is being created, and that only the call describes."""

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
        """Whether ``vip_qos_policy_id`` is set, and is the policy that the VIP's port already has.

        Octavia copies the policy from a port that the user supplies, so the user has not asked us
        for it.
        """
        if not (policy_id := self._given.get("vip_qos_policy_id")):
            return False
        read = partial(self._engine.neutron.port, self._given["vip_port_id"])
        return bool(self._deadline.enforce("Neutron", read).qos_policy_id == policy_id)

    def admit(self) -> Balancer:
        """Return the new load balancer, with subnets for members that name none, or refuse it.

        With ``find_member_subnets``, exactly one subnet must hold such a member's address. Without
        it, only the VIPs' subnets are tried, and an address outside them is refused if
        ``refuse_ineffective`` is on.
        """
        balancer = self._engine.graphs.adopt(self._given)
        if addresses := sorted({m.ip for m in balancer.members() if m.subnet_implied}):
            finding = self.features.find_member_subnets
            holders = self._subnets_holding(balancer, addresses, routed=finding)
            for address, ids in holders.items():
                if finding:
                    refusals.one_subnet(address, ids)
                elif not ids and self.features.refuse_ineffective:
                    refusals.outside_vip_subnets(address)
            balancer = balancer.with_subnets(holders)
        self._check_monitor_addresses(balancer.members())
        return balancer


class PoolContext(Context):
    """The context of a call in a pool. Members and monitors do not name their load balancer."""

    def __init__(self, engine: Engine, pool_id: str, balancer_id: str | None = None) -> None:
        super().__init__(engine, balancer_id)
        self._pool_id = pool_id

    @cached_property
    def balancer_id(self) -> str:
        return self._given_id or transaction.balancer_id(self._pool_id)

    @cached_property
    def _vip_subnet(self) -> tuple[str, Subnet] | None:
        """The main VIP's subnet with its id, or None if it cannot be found."""
        engine, vip = self._engine, self.balancer.vips[0]

        def look_up(deadline: Deadline) -> tuple[str, Subnet] | None:
            place = engine.places.of([vip], deadline, afresh=True)[vip]
            ids = [place.subnet_id] if place else []
            subnets = engine.subnets.by_id(ids, deadline, afresh=True)
            return next(iter(subnets.items()), None)

        if found := self._deadline.enforce("Neutron", look_up):
            return found
        # The VIP's port may be gone. Fetching the graph caches the subnet that Octavia remembers.
        vip = self.committed.vips[0]
        return self._deadline.enforce("Neutron", look_up)

    def _named_or_vip_subnet(self, member: Fields) -> str | None:
        """Return the member's ``subnet_id``, else the VIP's if that holds its address, or None."""
        if member.get("subnet_id"):
            return str(member["subnet_id"])
        found = self._vip_subnet
        return found[0] if found and found[1].holds(member["address"]) else None

    def admit(self, members: Sequence[Fields], occasion: str) -> dict[str, Member]:
        """Return these members by id, each with its subnet settled, or refuse the call.

        A member that names no subnet gets the first of: its stored one, the main VIP's if that
        holds its address, and with ``find_member_subnets`` the only nearby subnet of the project
        that holds it. ``occasion`` names the call in a refusal.
        """
        subnet_ids = {}
        for given in members:
            refusals.other_family(given, self.vips)
            # Octavia keeps the stored subnet of a member that a batch repeats without one.
            subnet_id = self._stored_subnet(given) or self._named_or_vip_subnet(given)
            if not (subnet_id or self.features.find_member_subnets):
                refusals.no_subnet(occasion)
            subnet_ids[given["member_id"]] = subnet_id or ""
        subnetless = {
            x["member_id"]: x["address"] for x in members if not subnet_ids[x["member_id"]]
        }
        if subnetless:
            known = self._engine.places.project(self.balancer)
            balancer = self.balancer if known else self.committed
            found = self._subnets_holding(balancer, subnetless.values(), routed=True)
            subnet_ids |= {id: refusals.one_subnet(ip, found[ip]) for id, ip in subnetless.items()}
        admitted = [convert.member(x, subnet_ids[x["member_id"]]) for x in members]
        self._check_subnet_moves(admitted)
        self._check_new_monitor_addresses(admitted)
        return {member.id: member for member in admitted}

    def drained(self, members: Iterable[Member]) -> frozenset[str]:
        """Return the ids of the members whose weight this batch changes to 0.

        The old weight must be above 0 both in OVN and in Octavia. Octavia may hold a 0 that
        ovn-octavia-provider ignored, and a batch that only repeats it must not drain the member.
        """

        def had_weight(member: Member, balancer: Balancer) -> bool:
            old = _member_in(balancer, self._pool_id, member.id)
            return bool(old and old.weight)

        zero = [m for m in members if not m.weight and had_weight(m, self.balancer)]
        return frozenset(member.id for member in zero if had_weight(member, self.committed))

    def _check_subnet_moves(self, members: Iterable[Member]) -> None:
        """Refuse to move an existing member to another project's subnet, or to a missing one.

        Subnets that the load balancer already uses pass. Octavia checks access to a subnet only for
        a batch's new members.
        """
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
        """Return an existing member with its updated fields. A new ``monitor_address`` is checked.

        The subnet is not checked again: it is the named one, else the stored one, else the one
        found for the graph.
        """
        subnet_id = given.get("subnet_id") or self._stored_subnet(given)
        member = convert.member(given, subnet_id or self._graph_subnet(given))
        self._check_new_monitor_addresses([member])
        return member

    def _check_new_monitor_addresses(self, members: Iterable[Member]) -> None:
        """Check the ``monitor_address`` of the members that are new, or that change it."""

        def is_new(member: Member) -> bool:
            old = _member_in(self.balancer, self._pool_id, member.id)
            return not old or old.monitor_address != member.monitor_address

        self._check_monitor_addresses(filter(is_new, members))

    def _stored_subnet(self, given: Fields) -> str:
        """Return the id of the subnet that the member had before the call, or "" if it has none."""
        member = _member_in(self.balancer, self._pool_id, given["member_id"])
        return member.subnet_id if member else ""

    def _graph_subnet(self, given: Fields) -> str:
        """Return the id of the member's subnet in the graph, found by address if need be.

        Returns "" if the graph lacks the member.
        """
        find = partial(self._engine.graphs.with_subnets, self.committed)
        member = _member_in(
            self._deadline.enforce("Neutron", find), self._pool_id, given["member_id"]
        )
        return member.subnet_id if member else ""


def _member_in(balancer: Balancer, pool_id: str, id: str) -> Member | None:
    pool = balancer.pools.get(pool_id)
    return pool.members.get(id) if pool else None
