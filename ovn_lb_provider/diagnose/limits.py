"""The load balancers that are past a limit, and the quota that bounds a project's sum."""

from oslo_config import cfg

from ovn_lb_provider import options
from ovn_lb_provider.layout import spread
from ovn_lb_provider.layout.decode import decode
from ovn_lb_provider.model import cost
from ovn_lb_provider.ovsdb.northbound import Northbound

_QUOTA = cfg.IntOpt("default_load_balancer_quota", default=-1)  # as Octavia defines it


def past_a_limit(nb: Northbound, conf: cfg.ConfigOpts) -> list[str]:
    """For each load balancer that is past a limit, its id with the figures and the limits."""
    limits = options.limits(conf)
    found = []
    for id in nb.balancer_ids():
        rows = nb.read(id)
        if decoded := decode(id, rows).balancer:
            stored = spread.in_effect(decoded, rows)
            if excesses := list(cost.excesses(stored, limits)):
                found.append(f"{id} ({'; '.join(map(_described, excesses))})")
    return found


def default_quota(conf: cfg.ConfigOpts) -> int | None:
    """How many load balancers a project without a quota of its own may have. None: any number."""
    options.register_missing(conf, "quotas", [_QUOTA])
    quota = options.value(conf, _QUOTA.name, "quotas")
    return None if quota is None or quota < 0 else int(quota)


def _described(excess: cost.Excess) -> str:
    where = f" in pool {excess.pool_id}" if excess.pool_id else ""
    return f"{excess.figure}{where}, above {excess.option} = {excess.limit}"
