"""A load balancer's picture as text: a tree, with each party's view in a column."""

from collections.abc import Iterator

from ovn_lb_provider.diagnose.inspection import Inspection, Node
from ovn_lb_provider.errors import inert

_COLUMNS = "{:1} {:26} {:11} {:10} {}"


def lines(picture: Inspection) -> Iterator[str]:
    """The columns come first, so that no tenant's name can push them out of line."""
    yield _COLUMNS.format("", "OCTAVIA", "NB", "SB", "").rstrip()
    yield from map(inert, _branch(picture.loadbalancer, "", ""))
    yield from (f"Not shown: {inert(what)}" for what in picture.unavailable)


def _branch(node: Node, twig: str, indent: str) -> Iterator[str]:
    words = [node.kind.replace("_", " "), node.detail, node.name and repr(node.name), node.id]
    views = (view or "-" for view in (node.octavia, node.nb, node.sb))
    yield _COLUMNS.format(
        "!" * bool(node.disagreements), *views, twig + " ".join(filter(None, words))
    )
    margin = indent + ("|  " if node.children else "   ")
    for mark, notes in [
        ("no traffic:", node.no_traffic_because),
        ("note:", node.without_effect),
        ("!", node.disagreements),
    ]:
        yield from (_COLUMNS.format("", "", "", "", f"{margin}{mark} {note}") for note in notes)
    for child in node.children:
        last = child is node.children[-1]
        yield from _branch(
            child, indent + ("`- " if last else "|- "), indent + ("   " if last else "|  ")
        )
