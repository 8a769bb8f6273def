"""Remembering which of the load balancers in OVN still have a record in Octavia.

A Northbound database that is restored from a backup brings back the rows of deleted load balancers.
Octavia would store a status for such a load balancer, so the agent checks before it reports.

* confirmed: known to exist in Octavia.
* gone: known to have no record in Octavia. Nobody is asked about it again until its rows change, or
  Octavia lists it. Absence from the list counts only if its VIP ports are gone too.
* get socket: the socket of Octavia's driver agent that returns a load balancer by id. It is sure,
  but the driver agent forks for each question.
"""

import random
from collections.abc import Iterable

from ovn_lb_provider.clients.octavia import Listed
from ovn_lb_provider.clients.rest import LISTING
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.ovsdb import affected
from ovn_lb_provider.ovsdb.operations import BALANCERS
from ovn_lb_provider.ovsdb.replica import Event

_SAMPLE = 20


class Records:
    def __init__(self, engine: Engine) -> None:
        self.gone: set[str] = set()
        self._engine = engine
        self._confirmed: set[str] = set()

    def exists(self, id: str) -> bool:
        """Whether Octavia has the load balancer. Octavia is asked only if that is not known."""
        if id not in self._confirmed and id not in self.gone and self._engine.sockets.balancer(id):
            self._confirmed.add(id)
        return id in self._confirmed

    def is_confirmed(self, id: str) -> bool:
        return id in self._confirmed

    def ask_if_gone(self, id: str) -> None:
        """Add the load balancer to ``gone`` if Octavia's get socket does not know it.

        It is called when the subnet of a VIP cannot be found, as after a deletion.
        """
        if not self._engine.sockets.balancer(id):
            self._confirmed.discard(id)
            self.gone.add(id)

    def confirm(self, ids: Iterable[str]) -> None:
        self._confirmed.update(ids)

    def doubt(self, ids: set[str]) -> None:
        """Forget what is known of these load balancers, so that ``exists`` asks Octavia again."""
        self._confirmed -= ids
        self.gone -= ids

    def follow(self, events: list[Event]) -> None:
        """Confirm the load balancers that gained a row, and doubt those that lost one.

        A new row normally comes from an API call, so Octavia has its load balancer. But if the
        events also replace the ``NB_Global`` row, they are a restore from a backup, and cast doubt
        instead: an answer that was under way during a deletion may have confirmed a deleted one.
        """
        names = [event.keys["name"] for event in events if event.table == BALANCERS]
        self.doubt({str(id) for old, new in names for id in old - new})
        self.gone -= {str(id) for _, new in names for id in new}
        gained = {str(id) for old, new in names for id in new - old}
        if affected.is_restore(events):
            self.doubt(gained)
        else:
            self.confirm(gained)

    def listed(self) -> dict[str, Listed]:
        """Return Octavia's list of our load balancers, by id, and learn from it which are gone.

        An empty list may be wrong, so it is asked for a second time.
        """
        engine, deadline = self._engine, self._engine.deadline(LISTING)
        in_ovn = set(engine.nb.balancer_ids())  # first, since rows are written after the record
        listed = engine.octavia.listed(deadline) or engine.octavia.listed(deadline)
        self.confirm(in_ovn & listed.keys())
        self.gone -= listed.keys()
        if len(unlisted := in_ovn - listed.keys() - self.gone) > _SAMPLE:
            gone = self._portless(unlisted, deadline)
            # Octavia silently shortens lists, so the get socket must agree on a sample.
            sample = random.sample(sorted(gone), min(_SAMPLE, len(gone)))
            if engine.octavia.sees_all_projects(deadline) and not any(
                map(engine.sockets.balancer, sample)
            ):
                self._confirmed -= gone
                self.gone |= gone
        return listed

    def _portless(self, ids: set[str], deadline: Deadline) -> set[str]:
        """Return those of the load balancers that have none of their VIP ports left."""
        nb, ports = self._engine.nb, self._engine.ports
        own = {
            id: {x for r in nb.read(id) for x in keys.vip_port_ids(r.external_ids)} for id in ids
        }
        left = {port.id for port in ports.by_id(set().union(*own.values()), deadline)}
        return {id for id, port_ids in own.items() if port_ids.isdisjoint(left)}
