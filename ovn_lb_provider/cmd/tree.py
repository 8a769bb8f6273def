"""Printing one load balancer for ``octavia-ovn-status show``.

Its objects form a tree. Three columns give each object's status in Octavia, and in OVN's Northbound
(NB) and Southbound (SB) databases.
"""

from collections.abc import Iterator

from ovn_lb_provider.diagnose.inspection import Inspection
from ovn_lb_provider.diagnose.nodes import Node
from ovn_lb_provider.errors import inert

_COLUMNS = "{:1} {:26} {:11} {:10} {}"


def lines(picture: Inspection) -> Iterator[str]:
    """Yield the lines to print: a heading, the tree, and the sources that could not be asked.

    The columns are left of the tree, so that no name that a tenant chose can push them out of line.
    """
    yield _COLUMNS.format("", "OCTAVIA", "NB", "SB", "").rstrip()
    yield from map(inert, _branch(picture.loadbalancer, "", ""))
    yield from (f"Not shown: {inert(what)}" for what in picture.unavailable)


def _branch(node: Node, prefix: str, indent: str) -> Iterator[str]:
    """Yield the node's line, a line for each of its notes, and then its children's lines.

    ``prefix`` draws the tree on the node's own line, and ``indent`` on the lines below. A "!" marks
    a disagreement between the columns' sources.
    """
    words = [node.kind.replace("_", " "), node.detail, node.name and repr(node.name), node.id]
    views = (view or "-" for view in (node.octavia, node.nb, node.sb))
    yield _COLUMNS.format(
        "!" * bool(node.disagreements), *views, prefix + " ".join(filter(None, words))
    )
    margin = indent + ("|  " if node.children else "   ")
    for mark, notes in [
        ("no traffic:", node.no_traffic_because),
        ("note:", node.without_effect + node.notes),
        ("!", node.disagreements),
    ]:
        yield from (_COLUMNS.format("", "", "", "", f"{margin}{mark} {note}") for note in notes)
    for child in node.children:
        last = child is node.children[-1]
        yield from _branch(
            child, indent + ("`- " if last else "|- "), indent + ("   " if last else "|  ")
        )
