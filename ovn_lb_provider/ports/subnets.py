"""A cache of Neutron's subnets, which does not take Neutron's word that one is absent.

A subnet never changes its network, range or project, and ids are never reused. Its routes can
change, and its network can gain other subnets: ``renew`` asks about both.

Neutron can wrongly answer with an empty or a short list. So when it leaves a subnet out, it is
asked again, together with some *reference subnets*: a sample of those that OVN's routers are on.
The subnet counts as deleted only if that answer omits it and shows most of the reference subnets.
Otherwise ``Unknown`` is raised, and the caller changes nothing and asks again.
"""

from collections.abc import Callable, Collection

from ovn_lb_provider.clients.neutron import Neutron, Subnet
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Unknown
from ovn_lb_provider.ovsdb import routers
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ports.cache import Cache

_SAMPLE = 20


class SubnetCache:
    def __init__(self, neutron: Neutron, nb: Northbound) -> None:
        # ``renew`` calls this with the ids of networks whose subnets or routes have changed.
        self.on_change: Callable[[set[str]], None] = lambda network_ids: None
        self._neutron = neutron
        self._nb = nb
        self._references: dict[str, str] = {}  # the last that served; a worker's are costly to get
        self._subnets: Cache[str, Subnet] = Cache()
        self._networks: Cache[str, dict[str, Subnet]] = Cache()

    def knows(self, ids: Collection[str], network_ids: Collection[str] = ()) -> bool:
        """Whether ``by_id`` and ``on_networks`` would answer without asking Neutron."""
        return self._subnets.has(ids) and self._networks.has(network_ids)

    def by_id(
        self, ids: Collection[str], deadline: Deadline, *, afresh: bool = False
    ) -> dict[str, Subnet]:
        """Return the subnets with these ids, by id. Deleted subnets are left out.

        Neutron is asked about ids that are not cached, and with ``afresh`` also about those cached
        as deleted.
        """
        found = self._subnets.recall(ids, misses=not afresh)
        new = set(ids) - found.keys()
        answer = self._neutron.subnets(new, deadline)
        self._require_deleted(new - answer.keys(), deadline)
        self._subnets.keep(dict.fromkeys(new) | answer)
        return {id: subnet for id, subnet in (found | answer).items() if subnet}

    def switches(self, ids: Collection[str]) -> dict[str, str | None]:
        """Return the name of each subnet's switch, by subnet id, or None if it is not cached."""
        found = self._subnets.recall(ids)
        return {id: subnet.switch if (subnet := found.get(id)) else None for id in ids}

    def on_networks(self, network_ids: Collection[str], deadline: Deadline) -> dict[str, Subnet]:
        """Return all subnets of these networks, by id. Neutron is asked about uncached networks."""
        self.renew(set(network_ids) - self._networks.recall(network_ids).keys(), deadline)
        known = filter(None, self._networks.recall(network_ids).values())
        return {id: subnet for subnets in known for id, subnet in subnets.items()}

    def renew(self, network_ids: Collection[str], deadline: Deadline) -> None:
        """Read these networks' subnets afresh into the cache, and tell ``on_change`` of changes."""
        if not network_ids:
            return
        answer = self._neutron.subnets(network_ids, deadline, by="network_id")
        now: dict[str, dict[str, Subnet]] = {id: {} for id in network_ids}
        for id, subnet in answer.items():
            now[subnet.network_id][id] = subnet
        if empty := {id for id, subnets in now.items() if not subnets}:
            self._require_none_on(empty, deadline)
        before = self._networks.recall(network_ids)
        remembered = self._subnets.recall(answer, misses=False)
        self._subnets.keep(answer)
        self._networks.keep(now)
        changed = {id for id, subnets in before.items() if subnets != now[id]}
        changed |= {answer[id].network_id for id, old in remembered.items() if old != answer[id]}
        if changed:
            self.on_change(changed)

    def _require_deleted(self, ids: set[str], deadline: Deadline) -> None:
        """Raise ``Unknown`` unless a second answer confirms that these subnets are deleted.

        Without reference subnets nothing vouches for the answer, so it is not believed of a subnet
        that a router is still on.
        """
        if not ids:
            return
        asked = set(sorted(ids)[:_SAMPLE])
        routed, self._references = self._references, {}
        if len(routed) < _SAMPLE:
            routed = routers.routed_subnets(self._nb.view(deadline), _SAMPLE)
        references = routed.keys() - ids
        shown = self._neutron.subnets(asked | references, deadline)
        unproven = routed and not references
        if shown.keys() & ids or unproven or not _shows_most(shown, references):
            raise Unknown(f"Neutron did not show subnet {min(ids)}, which may still exist")
        self._references = routed

    def _require_none_on(self, network_ids: set[str], deadline: Deadline) -> None:
        """Raise ``Unknown`` unless a second answer confirms that these networks have no subnets."""
        asked = set(sorted(network_ids)[:_SAMPLE])
        references = routers.routed_subnets(self._nb.view(deadline), _SAMPLE)
        shown = self._neutron.subnets(asked.union(references.values()), deadline, by="network_id")
        if network_ids & {x.network_id for x in shown.values()} or not _shows_most(
            shown, references
        ):
            raise Unknown(f"Neutron did not show the subnets of network {min(network_ids)}")


def _shows_most(shown: dict[str, Subnet], references: Collection[str]) -> bool:
    """Whether the answer shows more than half of the reference subnets, or there are none.

    One would be no proof, since any user sees shared subnets. All would be too strict, since OVN
    may still have deleted ones.
    """
    return not references or 2 * len(shown.keys() & set(references)) > len(references)
