"""Working out the change that a repair makes, from Octavia's graph and statuses.

* graph: the load balancer with all its children, as Octavia has it. ``tree`` has their statuses.
* rows: the load balancer's rows in OVN. ``stored`` is what they decode to.
* revive: put an object that is in ERROR into OVN, and report it ACTIVE.
* bystander: an object that Octavia has marked pending only because a call is about its child.

Two things happen only if an operator asks for them:

* Putting back an object in ERROR that is missing from the rows, or anything missing below it. A
  deletion may have removed the object, and then failed.
* Finishing a deletion that was left pending long ago. It never took effect, and the owner may rely
  on the object by now. Such a deletion is *abandoned*: the object stays, and ends in ERROR.
"""

import enum

from ovn_lb_provider.clients.octavia import StatusTree
from ovn_lb_provider.model import status
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.calls import Call
from ovn_lb_provider.model.changes import Replace
from ovn_lb_provider.model.refs import Kind, Operating, Ref
from ovn_lb_provider.model.status import Provisioning
from ovn_lb_provider.nbformat.decode import Decoded


class Revive(enum.Enum):
    """Which objects in ERROR are put into OVN and reported ACTIVE."""

    NONE = enum.auto()
    WHOLE = enum.auto()  # those that are complete in the rows, and a creation that failed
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
    """Return the change that makes the rows match the graph, and finishes all that is pending.

    Failed objects that the rows lack are left out of the change's graph, unless ``revive`` says
    otherwise. If ``delete`` is false, a pending deletion of something that is still in the rows is
    abandoned.
    """
    in_rows = frozenset(stored.balancer.refs() if stored.balancer else ())
    removing = tree.having(Provisioning.PENDING_DELETE)
    abandoned = frozenset() if delete else removing & in_rows
    removing -= abandoned
    if revive is Revive.WHOLE and never_existed(tree, stored):
        revive = Revive.ALL
    pending = (tree.pending | _revived(tree, graph, in_rows, revive)) & set(graph.refs())
    # A call is about the deepest kind of object that it marks pending; those above are bystanders.
    # If the load balancer itself is not pending, updating listeners are always bystanders.
    deepest = next((kind for kind in Kind if any(ref.kind is kind for ref in pending)), None)
    if deepest is Kind.LISTENER and not tree.revision.provisioning.pending:
        deepest = None
    updating = tree.having(Provisioning.PENDING_UPDATE) & pending
    bystanders = frozenset(ref for ref in updating if ref.kind is not deepest)
    pending -= abandoned
    if revive is not Revive.ALL and graph.ref not in removing:
        to_delete = set(graph.refs()) - set(graph.without(removing).refs())
        spared, whole = to_delete | (pending - bystanders), not stored.damage
        shown = tree.statuses | dict.fromkeys(abandoned, status.Status(Provisioning.ERROR))
        graph = graph.without(status.left_out(graph, stored.balancer, shown, spared, whole=whole))
    # When recovering a recent call on one member, a weight of 0 is that call's wish. Any other
    # weight of 0 may be one that the previous provider ignored, and must not empty a serving pool.
    members = frozenset(ref.id for ref in pending if ref.kind is Kind.MEMBER)
    sets_weight = call is Call.RECOVERY and delete and len(members) == 1
    return Replace(
        drained=members if sets_weight else frozenset(),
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


def _revived(
    tree: StatusTree, graph: Balancer, in_rows: frozenset[Ref], revive: Revive
) -> set[Ref]:
    """Return the objects in ERROR that ``revive`` brings back.

    For WHOLE, these are the objects that are in the rows, and of whose descendants the rows lack
    none but those in ERROR themselves.
    """
    failed = tree.having(Provisioning.ERROR)
    if revive is not Revive.WHOLE:
        return set(failed if revive is Revive.ALL else ())
    missing = set(graph.refs()) - in_rows - failed
    return {ref for ref in failed & in_rows if missing.isdisjoint(graph.refs_below(ref))}
