"""Monitors as ``Load_Balancer_Health_Check`` rows, or *checks*.

A check covers exactly one key of ``vips``, so a monitor has one for each address and each listener
of its pool. A check with an empty ``vip`` probes nothing. It keeps the settings of a monitor that
is disabled, has no listener, probes from another row, or is carried out by the probers.

A *part* is a load balancer with only the listeners and pools of one row.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.pool import Monitor
from ovn_lb_provider.nbformat import keys
from ovn_lb_provider.nbformat.rows import Check, Row

_OPTIONS = ("interval", "timeout", "success_count", "failure_count")


def read(part: Balancer, row: Row, damage: list[str]) -> dict[str, Monitor]:
    """Return the row's monitors, by pool id. An unusable one is noted in ``damage`` instead."""
    groups: dict[str, list[Check]] = {
        id: [] for id in keys.json_list(row.external_ids.get(keys.MONITORS))
    }
    for check in row.checks:
        if id := check.external_ids.get(keys.CHECK_MONITOR):
            groups.setdefault(id, []).append(check)

    monitors: dict[str, Monitor] = {}
    for id, group in groups.items():
        pool_id = next(filter(None, (_pool_of(check, part) for check in group)), "")
        settings = next(filter(None, map(_settings, group)), None)
        if pool_id not in part.pools or pool_id in monitors or not settings:
            damage.append(f"monitor {id} has no usable health check or no pool of its own")
            continue
        # The mark lapses when somebody else has given the check a listener again.
        disabled = all(keys.CHECK_DISABLED in c.external_ids and not c.vip for c in group)
        tcp = all(keys.CHECK_TCP in check.external_ids for check in group)
        trying = all(keys.CHECK_TRYING_TCP in check.external_ids for check in group)
        monitors[pool_id] = Monitor(id, *settings, not disabled, tcp=tcp, trying_tcp=trying)
    return monitors


def _pool_of(check: Check, part: Balancer) -> str | None:
    """Return the id of the pool that the check monitors, or None if that cannot be told."""
    if pool_id := check.external_ids.get(keys.CHECK_POOL):
        return pool_id
    # The first releases did not name the pool.
    if len(part.pools) == 1:
        return next(iter(part.pools))
    listeners = part.listeners.values()
    return next((each.pool_id for each in listeners if check.vip.endswith(f":{each.port}")), None)


def _settings(check: Check) -> tuple[int, int, int, int] | None:
    """Return the check's interval, timeout and two counts, or None if one is unreadable."""
    try:
        interval, timeout, successes, failures = (int(check.options[name]) for name in _OPTIONS)
    except (KeyError, ValueError):
        return None
    return interval, timeout, successes, failures


def render(
    part: Balancer, addresses: Sequence[str], parked: Mapping[str, str], old: Row
) -> tuple[Check, ...]:
    """Return the checks that the row needs for the part's monitors, at these ``addresses``.

    ``parked`` has further keys to probe, each with the id of its pool: their backends get no new
    connections. The checks of ``old`` are reused, so that probing goes on and foreign keys stay.
    """
    by_monitor: dict[str | None, list[Check]] = defaultdict(list)
    for check in old.checks:
        by_monitor[check.external_ids.get(keys.CHECK_MONITOR)].append(check)
    parked_by_pool = defaultdict(list)
    for key, pool_id in parked.items():
        parked_by_pool[pool_id].append(key)
    found = by_monitor[None]  # others' checks
    for pool in part.pools.values():
        if pool.monitor:
            here = pool.monitored and not pool.has_custom_probes
            ports = sorted({each.port for each in part.listeners_of(pool.id) if here})
            wanted = [(a, keys.endpoint(a, port)) for a in addresses for port in ports]
            wanted += [(keys.address_of(key), key) for key in parked_by_pool[pool.id]]
            wanted = wanted or [(address, "") for address in addresses or [part.vips[0].address]]
            mine = by_monitor[pool.monitor.id]
            found += [
                _filled(check, pool.id, pool.monitor, address, vip)
                for (address, vip), check in zip(wanted, _matched(wanted, mine), strict=True)
            ]
    return ordered(found)


def ordered(found: Iterable[Check]) -> tuple[Check, ...]:
    """Return the checks sorted by UUID, with unwritten ones last, so that rows compare equal."""
    return tuple(sorted(found, key=lambda check: (check.uuid is None, check.uuid)))


def options(monitor: Monitor) -> dict[str, str]:
    settings = (monitor.interval, monitor.timeout, monitor.successes, monitor.failures)
    return dict(zip(_OPTIONS, map(str, settings), strict=True))


def _matched(wanted: list[tuple[str, str]], existing: list[Check]) -> list[Check]:
    """Return a check for each wanted address and key: its own, a spare one, or a new one."""
    exact: dict[tuple[str, str], Check] = {}
    for check in existing:
        address = keys.address_of(check.vip)
        exact.setdefault(
            (address or check.external_ids.get(keys.CHECK_ADDRESS, ""), check.vip), check
        )
    taken = {exact[each].uuid for each in wanted if each in exact}
    spare = (check for check in existing if check.uuid not in taken)
    return [exact.get(each) or next(spare, None) or Check() for each in wanted]


def _filled(check: Check, pool_id: str, monitor: Monitor, address: str, vip: str) -> Check:
    """Return ``check`` with the monitor's settings, covering the key ``vip``."""
    marks = {
        keys.CHECK_DISABLED: not monitor.enabled,
        keys.CHECK_TCP: monitor.tcp,
        keys.CHECK_TRYING_TCP: monitor.trying_tcp,
        keys.FOR_PROBERS: monitor.request is not None,
    }
    ids = {key: value for key, value in check.external_ids.items() if key not in marks}
    ids |= {keys.CHECK_MONITOR: monitor.id, keys.CHECK_POOL: pool_id, keys.CHECK_ADDRESS: address}
    ids |= {key: "True" for key, holds in marks.items() if holds}
    return Check(check.uuid, vip, {**check.options, **options(monitor)}, ids)
