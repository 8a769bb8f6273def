"""Making sure that a UDP flow moves when its member leaves.

A flow stays with its member for as long as the client keeps sending. If a row has the option
``ct_flush``, OVN forgets the flows of a backend that is taken out of it. But the row must have had
the option before that, and rows of ovn-octavia-provider lack it.
"""

from dataclasses import replace

from ovn_lb_provider.model.pool import Protocol
from ovn_lb_provider.nbformat import keys, spread
from ovn_lb_provider.nbformat.rows import Row, Rows


def first_step(stored: Rows, wanted: Rows) -> Rows | None:
    """Return the rows to write before the ``wanted`` ones, or None if no such step is needed.

    These are the ``stored`` rows, with ``ct_flush`` on each UDP row that will lose a backend.
    The option is not yet listed as ours, so any other plan that runs in between leaves it alone.
    """
    flushing = [row for row in wanted if _is_udp(row) and spread.FLUSH in row.options]
    staying = {pair for row in flushing for pair in _served(row)}

    def prepared(row: Row) -> Row:
        lacks_it = flushing and _is_udp(row) and spread.FLUSH not in row.options
        if lacks_it and _served(row) - staying:
            return replace(row, options={**row.options, spread.FLUSH: "true"})
        return row

    return rows if (rows := tuple(map(prepared, stored))) != stored else None


def _is_udp(row: Row) -> bool:
    return row.protocol is Protocol.UDP and not row.auxiliary


def _served(row: Row) -> set[tuple[str, str]]:
    """Return each listener's port with each backend that the row sends its clients to."""
    return {
        (key.rpartition(":")[2], backend)
        for key, text in row.vips.items()
        if keys.is_serving(key)
        for backend in keys.split(text)
    }
