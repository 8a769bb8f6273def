"""From Octavia's graph and statuses to the change that a repair makes.

Two things must not happen unasked:

* An object in ERROR that is missing from the rows may have been removed by a deletion that then
  failed. It is not put back, and neither is anything missing below it.
* A deletion that was left pending long ago never took effect, and its owner may since have come to
  rely on the object. It is not carried out: the object ends in ERROR, and its owner decides.
"""

import enum

from ovn_lb_provider.clients.octavia import StatusTree
from ovn_lb_provider.model import status
from ovn_lb_provider.model.balancer import Balancer, Kind, Operating, Ref
from ovn_lb_provider.model.calls import Call
from ovn_lb_provider.model.changes import Replace
from ovn_lb_provider.model.status import Provisioning
from ovn_lb_provider.nbformat.decode import Decoded


class Revive(enum.Enum):
    """Which objects in ERROR are put into OVN and reported ACTIVE."""

    NONE = enum.auto()
    WHOLE = enum.auto()  # those of which nothing is missing from the rows
    ALL = enum.auto()


def replacement(
    tree: StatusTree,
    graph: Balancer,
    stored: Decoded,
    call: Call,
    *,
    revive: Revive = Revive.NONE,
    delete: bool = True,
) -> Replace:
    """The change that settles whatever Octavia shows as pending.

    Without ``delete``, a pending deletion of something that is still in the rows is abandoned.
    """
    held = frozenset(stored.balancer.refs() if stored.balancer else ())
    removing = tree.having(Provisioning.PENDING_DELETE)
    abandoned = frozenset() if delete else removing & held
    removing -= abandoned
    if revive is Revive.WHOLE and never_existed(tree, stored):
        revive = Revive.ALL
    pending = (tree.pending | _revived(tree, graph, held, revive)) & set(graph.refs())
    # A call is about the deepest objects that it marks. Without a call, no listener is its subject.
    deepest = next((kind for kind in Kind if any(ref.kind is kind for ref in pending)), None)
    if deepest is Kind.LISTENER and not tree.revision.provisioning.pending:
        deepest = None
    updating = tree.having(Provisioning.PENDING_UPDATE) & pending
    bystanders = frozenset(ref for ref in updating if ref.kind is not deepest)
    pending -= abandoned
    if revive is not Revive.ALL and graph.ref not in removing:
        doomed = set(graph.refs()) - set(graph.without(removing).refs())
        spared, whole = doomed | (pending - bystanders), not stored.damage
        told = tree.statuses | dict.fromkeys(abandoned, status.Status(Provisioning.ERROR))
        graph = graph.without(status.left_out(graph, stored.balancer, told, spared, whole=whole))
    # A recent call on one member has set its weight. Any other weight of 0 may be inherited.
    members = frozenset(ref.id for ref in pending if ref.kind is Kind.MEMBER)
    own = call is Call.RECOVERY and delete and len(members) == 1
    return Replace(
        drained=members if own else frozenset(),
        call=call,
        graph=graph,
        pending=pending,
        removing=removing,
        bystanders=bystanders,
        abandoned=abandoned,
    )


def never_existed(tree: StatusTree, stored: Decoded) -> bool:
    """Whether the load balancer's creation failed, and nobody has tried to delete it since.

    A failed creation leaves all its objects in ERROR. A failed deletion leaves the children as
    they were, and the load balancer OFFLINE once its rows are gone.
    """
    return not stored.rows and all(
        each.provisioning is Provisioning.ERROR
        and not (ref.kind is Kind.BALANCER and each.operating is Operating.OFFLINE)
        for ref, each in tree.statuses.items()
    )


def _revived(tree: StatusTree, graph: Balancer, held: frozenset[Ref], revive: Revive) -> set[Ref]:
    failed = tree.having(Provisioning.ERROR)
    if revive is not Revive.WHOLE:
        return set(failed if revive is Revive.ALL else ())
    missing = set(graph.refs()) - held - failed
    return {ref for ref in failed & held if missing.isdisjoint(graph.refs_below(ref))}
