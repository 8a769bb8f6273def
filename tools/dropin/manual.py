"""The manual's page of differences, written from the allow-list."""

import textwrap
from collections.abc import Iterable

from tools.cloud.settings import CHECKOUT
from tools.dropin import allowed, unseen
from tools.dropin.entry import Entry

PAGE = CHECKOUT / "doc/differences.rst"
_BEGIN = ".. Written by tools/differential manual, down to the next comment.\n"
_END = ".. End of the written part.\n"


def updated(page: str) -> str:
    head, _, rest = page.partition(_BEGIN)
    _, _, tail = rest.partition(_END)
    seen = _table("Differences that the test sees", allowed.ENTRIES)
    others = _table("Differences that the test cannot see", unseen.ENTRIES)
    return f"{head}{_BEGIN}\n{seen}\n{others}\n{_END}{tail}"


def _table(title: str, entries: Iterable[Entry]) -> str:
    lines = [title, "-" * len(title), "", ".. list-table::", "   :header-rows: 1", ""]
    heading = ("Name", "ovn-octavia-provider", "This provider", "Why")
    for row in heading, *((f"``{e.name}``", e.theirs, e.ours, e.why) for e in entries):
        for column, cell in enumerate(row):
            bullet = "     - " if column else "   * - "
            lines += textwrap.wrap(
                cell, 100, initial_indent=bullet, subsequent_indent=" " * 7, break_on_hyphens=False
            )
    return "\n".join(lines) + "\n"
