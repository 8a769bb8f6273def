"""The allow-list: the fields in which the two providers may differ, and after which calls.

doc/differences.rst describes each entry, under the same name. Change the two together.
"""

from collections.abc import Callable

from tests.differential import expected
from tests.differential.entry import Entry, Excuse
from tests.differential.sequences import Step
from tests.differential.world import Pool

Trigger = Callable[[Step], object]

_PLACES = r"\w+ (switch|router|lr_ref|ls_refs) .*"
_HEALTH = r"operating .*|\w+ (member_status|mapping) .*|port probe-.*"
_MEMBER_STATUS = r"operating m\d+|\w+ member_status .*"
_VIPS = r"\w+ vips .*"
_CHECKS = r"\w+ check .*"


def _hazard(*names: str) -> Trigger:
    return lambda step: step.hazard in names


def _call(*names: str) -> Trigger:
    return lambda step: step.call.name in names and not step.call.refused


def _pool_update(step: Step) -> bool:
    return bool(_call("pool update")(step)) and "admin_state_up" not in step.call.body


def _members_leave(step: Step) -> bool:
    old, new = step.before.lb, step.after.lb
    return bool(old and new and {label for _, label, _ in old.members()} - new.labels())


def _further_row(step: Step) -> bool:
    old, new = step.before.lb, step.after.lb
    return bool(new and len(new.protocols) > 1 and not (old and new.protocols <= old.protocols))


def _disabled_last_child(step: Step) -> bool:
    old, new = step.before.lb, step.after.lb
    child = old and {**old.pools, **old.listeners}.get(step.call.target)
    return bool(child and new and not child.enabled and child.protocol not in new.protocols)


def _empty_pool_beside_members(step: Step) -> bool:
    pools = step.after.lb.pools.values() if step.after.lb else ()
    return bool(
        {p.protocol for p in pools if p.members} & {p.protocol for p in pools if not p.members}
    )


def _pools(step: Step) -> list[Pool]:
    return [pool for lb in (step.before.lb, step.after.lb) if lb for pool in lb.pools.values()]


def _all_disabled(step: Step) -> bool:
    return any(x.members and not any(m.enabled for m in x.members.values()) for x in _pools(step))


def _dead_and_persistent(step: Step) -> bool:
    return any(pool.affinity for pool in _pools(step)) and "ERROR" in _health_of_members(step)


def _weighted(step: Step) -> bool:
    return any(member.weight != 1 for pool in _pools(step) for member in pool.members.values())


def _health_of_members(step: Step) -> set[str]:
    return {expected.health(pool, each) for pool in _pools(step) for each in pool.members.values()}


ENTRIES = (
    Entry(
        "cookie-persistence",
        (
            Excuse(
                "answer",
                lambda step: step.call.refused,
                theirs="500 .*'dict' object has no attribute 'type'",
                ours="501 .* does not support HTTP_COOKIE session persistence. .*",
            ),
        ),
    ),
    Entry(
        "monitor-type",
        (
            Excuse(
                "answer",
                lambda step: step.call.refused,
                theirs="501 .* health monitor type. Supported types: UDP-CONNECT, TCP",
                ours="501 .* Supported types: UDP-CONNECT, TCP. This type needs accept_http_.*",
            ),
        ),
    ),
    Entry(
        "refused-graph",
        (Excuse(r"(port|bare|tcp|udp|sctp) .*", _hazard("refused-graph")),),
    ),
    Entry(
        "left-pending",
        (
            Excuse(r"provisioning l\d+", _call("healthmonitor update"), "PENDING_UPDATE"),
            Excuse(r"provisioning l\d+", _pool_update, "PENDING_UPDATE"),
            Excuse(r"provisioning p\d+", _pool_update, "ERROR"),
        ),
    ),
    Entry(
        "persistence",
        (
            Excuse(
                r"\w+ option affinity_timeout.*",
                _call("loadbalancer create", "pool create", "pool update", "pool delete"),
            ),
        ),
    ),
    Entry(
        "algorithm",
        (Excuse(r"\w+ selection_fields.*", _call("pool create", "pool update", "pool delete")),),
    ),
    Entry(
        "weights",
        (Excuse(rf"{_VIPS}|\w+ weight .*", _weighted),),
    ),
    Entry(
        "udp-flows",
        (
            Excuse("udp (option ct_flush|key ovn-lb-provider:options)", lambda step: True, "-"),
            Excuse("udp vips .*", lambda step: True, theirs="-", ours=""),
            Excuse("udp vips .*", lambda step: "ERROR" in _health_of_members(step)),
        ),
    ),
    Entry(
        "listener-link",
        (
            Excuse(
                r"\w+ key listener_.*",
                _hazard("deleted-disabled-listener", "cleared-default-pool", "disabled-link"),
            ),
            Excuse(r"provisioning lb?\d+", _hazard("cleared-default-pool"), "PENDING_UPDATE"),
            Excuse(r"operating p\d+", _hazard("disabled-link"), "ONLINE"),
        ),
    ),
    Entry(
        "empty-row",
        (Excuse(r"(bare|tcp|udp|sctp) .*", _disabled_last_child),),
    ),
    Entry(
        "further-protocol",
        (
            Excuse(rf"\w+ key enabled|{_VIPS}", _hazard("further-row-state")),
            Excuse(rf"{_PLACES}|\w+ key ls_refs", _further_row),
        ),
    ),
    Entry(
        "disabled-member",
        (Excuse(f"{_HEALTH}|{_VIPS}", _hazard("disabled-member")),),
    ),
    Entry(
        "monitor-scope",
        (
            Excuse(_HEALTH, _hazard("unmonitored-neighbour")),
            Excuse(
                rf"provisioning .*|{_HEALTH}|{_CHECKS}|\w+ key octavia:healthmonitors.*",
                _hazard("monitor-on-disabled-pool"),
            ),
        ),
    ),
    Entry(
        "member-health",
        (
            Excuse(_MEMBER_STATUS, _call("member update"), "NO_MONITOR", "ONLINE|ERROR"),
            Excuse(_MEMBER_STATUS, _call("member update", "member batch"), "ONLINE", "ERROR"),
        ),
    ),
    Entry(
        "parent-status",
        (Excuse(r"operating (lb|l|p)\d+", lambda step: "ERROR" in _health_of_members(step)),),
    ),
    Entry(
        "disabled-members",
        (Excuse(r"operating (lb|l|p)\d+", _all_disabled, ours="ERROR"),),
    ),
    Entry(
        "parking",
        (Excuse(_VIPS, _dead_and_persistent),),
    ),
    Entry(
        "empty-pool",
        (Excuse(r"operating p\d+", _empty_pool_beside_members, "ONLINE"),),
    ),
    Entry(
        "probe-ports",
        (
            Excuse("port probe-.*", lambda step: "OFFLINE" in _health_of_members(step), ours="-"),
            Excuse("port probe-.*", lambda step: True, ".* device=ovn-lb-hm-.*", ".* device= .*"),
        ),
    ),
    Entry(
        "vip-owner",
        (Excuse(r"port vip\d", lambda step: True, ".* subnet=e4 .*", lacking="ovn-lb:vip"),),
    ),
    Entry(
        "health-checks",
        (Excuse(_CHECKS, _hazard("monitored-listeners", "floating-ip-checks")),),
    ),
    Entry(
        "disabled-monitor",
        (Excuse(f"{_CHECKS}|{_HEALTH}", _hazard("disabled-monitor")),),
    ),
    Entry(
        "probes-withdrawn",
        (
            Excuse(
                _MEMBER_STATUS,
                _hazard("probes-withdrawn", "monitored-listeners"),
                "OFFLINE",
            ),
        ),
    ),
    Entry(
        "floating-ip",
        (
            Excuse(
                r"\w+ key neutron:vip_fip|\w+ (vips|check \w+) 10\.0\.9\..*",
                _hazard("floating-ip-on-user-port"),
                "-",
            ),
        ),
    ),
    Entry(
        "attachments",
        (
            Excuse(_PLACES, _members_leave),
            Excuse(_PLACES, lambda step: step.after.lb and len(step.after.lb.vips) > 1, "-"),
            Excuse(_PLACES, _call("router plug", "router unplug")),
        ),
    ),
)
