"""The session persistence that is in effect for each pool."""

from dataclasses import replace

from ovn_lb_provider.layout import keys, spread
from ovn_lb_provider.layout.rows import Rows
from ovn_lb_provider.model.balancer import Balancer


def as_stored(balancer: Balancer, rows: Rows) -> Balancer:
    """The load balancer, where each pool of unknown persistence has that of its row.

    Decoded pools have none, because OVN stores it for a whole row and not for a pool.
    """
    return balancer.with_pools(
        *(
            replace(pool, affinity=spread.way(pool, row)[1])
            for row in rows
            for id in keys.child_ids(row.external_ids, keys.POOL)
            if (pool := balancer.pools.get(id))
        )
    )
