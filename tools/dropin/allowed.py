"""The allow-list: where the two providers may differ, and why. It is also the manual's table."""

from collections.abc import Callable

from tools.dropin import expected
from tools.dropin.entry import Entry, Excuse
from tools.dropin.sequences import Step
from tools.dropin.world import Pool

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
        "Answers cookie persistence with a 500 about a ``dict``.",
        "Answers with a 501 that names the type.",
        "A client can tell a refusal from a failure.",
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
        "refused-graph",
        "Leaves a row and the VIP ports behind when it refuses a single-call create.",
        "Checks the whole graph first, and leaves nothing.",
        "A controller that retries would use up the subnet.",
        (Excuse(r"(port|bare|tcp|udp|sctp) .*", _hazard("refused-graph")),),
    ),
    Entry(
        "left-pending",
        "Leaves a pool's listeners ``PENDING_UPDATE`` after an update of its monitor, or of the "
        "pool without ``admin_state_up``. Reports an update of persistence alone as ``ERROR``.",
        "Reports all of them ``ACTIVE``.",
        "Octavia never times a status out, and admits no member call on a pool in ``ERROR``.",
        (
            Excuse(r"provisioning l\d+", _call("healthmonitor update"), "PENDING_UPDATE"),
            Excuse(r"provisioning l\d+", _pool_update, "PENDING_UPDATE"),
            Excuse(r"provisioning p\d+", _pool_update, "ERROR"),
        ),
    ),
    Entry(
        "persistence",
        "Ignores ``SOURCE_IP`` persistence without a timeout, or writes ``None``; ignores its "
        "removal; applies it to every pool of the protocol, and drops it when any of them is "
        "deleted.",
        "``affinity_timeout`` defaults to 360, and applies to the pool that asks, and no other.",
        "Octavia allows no timeout on TCP pools, so their persistence never took effect.",
        (
            Excuse(
                r"\w+ option affinity_timeout.*",
                _call("loadbalancer create", "pool create", "pool update", "pool delete"),
            ),
        ),
    ),
    Entry(
        "algorithm",
        "Gives all pools of a protocol the algorithm of the one created last, through updates and "
        "deletions.",
        "Each pool has its own. Pools that differ are on rows of their own.",
        "An accepted setting should take effect.",
        (Excuse(r"\w+ selection_fields.*", _call("pool create", "pool update", "pool delete")),),
    ),
    Entry(
        "weights",
        "Ignores ``weight`` and ``backup``.",
        "Repeats a member by its weight, drains it at 0, and keeps a backup idle until needed.",
        "A drained member went on getting its full share.",
        (Excuse(rf"{_VIPS}|\w+ weight .*", _weighted),),
    ),
    Entry(
        "udp-flows",
        "Leaves a UDP flow on a member that has been deleted.",
        "Sets ``ct_flush`` on UDP rows, so that the flow moves.",
        "A client that keeps one socket was never served again.",
        (Excuse("udp (option ct_flush|key ovn-lb-provider:options)", lambda step: True, "-"),),
    ),
    Entry(
        "listener-link",
        "Keeps the key of a listener that is deleted while disabled. Writes ``pool_None`` and "
        "sends no status when a default pool is cleared. Does not link a new pool to its "
        "listener if either is disabled, and shows such a pool ``ONLINE``.",
        "A listener's key always names its present default pool, and goes with the listener.",
        "The first two lock the load balancer for good; the third never carries traffic.",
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
        "Keeps a protocol's row when its last listener or pool is deleted while disabled.",
        "The row goes, as it does for an enabled one.",
        "Nothing would ever remove it.",
        (Excuse(r"(bare|tcp|udp|sctp) .*", _disabled_last_child),),
    ),
    Entry(
        "further-protocol",
        "The row for a further protocol takes its admin state from the listener or pool that "
        "caused it, and copies the first row's switches and ``lr_ref``.",
        "Each row has the load balancer's admin state, and is attached for its own members.",
        "A disabled load balancer would carry traffic, or an enabled one none.",
        (
            Excuse(rf"\w+ key enabled|{_VIPS}", _hazard("further-row-state")),
            Excuse(rf"{_PLACES}|\w+ key ls_refs", _further_row),
        ),
    ),
    Entry(
        "disabled-member",
        "Forgets that a member is disabled when a monitor is created or deleted, or on an update "
        "without ``admin_state_up``. Gives one traffic if it is created with other members.",
        "A disabled member is ``OFFLINE``, gets no traffic and is not probed.",
        "Members are disabled to take them out of service.",
        (Excuse(f"{_HEALTH}|{_VIPS}", _hazard("disabled-member")),),
    ),
    Entry(
        "monitor-scope",
        "Treats the members of a pool without a monitor as monitored if another pool of the "
        "protocol has one. Ignores a monitor on a disabled pool, and sends no status for it.",
        "A monitor concerns its own pool, enabled or not.",
        "``ONLINE`` was reported for members that nothing probes.",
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
        "Shows a monitored member as ``NO_MONITOR`` after an update without ``admin_state_up``, "
        "and one without a port as ``ONLINE`` when it is enabled again.",
        "An update leaves a member's health as it is.",
        "No probe result would come to correct either.",
        (
            Excuse(_MEMBER_STATUS, _call("member update"), "NO_MONITOR", "ONLINE|ERROR"),
            Excuse(_MEMBER_STATUS, _call("member update", "member batch"), "ONLINE", "ERROR"),
        ),
    ),
    Entry(
        "parent-status",
        "A load balancer shows the health of the protocol reported last. An update resets a pool "
        "to ``ONLINE``, deleting its monitor leaves it ``DEGRADED``, and a disabled member keeps "
        "it from ``ERROR``.",
        "Every parent's status follows from its enabled members, after every call.",
        "A load balancer that carried nothing could show ``ONLINE``.",
        (Excuse(r"operating (lb|l|p)\d+", lambda step: "ERROR" in _health_of_members(step)),),
    ),
    Entry(
        "disabled-members",
        "Shows a pool whose members are all disabled as ``ONLINE``.",
        "Shows it, its listeners and its load balancer as ``ERROR``.",
        "It serves nobody, and Octavia's amphora driver says ``ERROR`` too.",
        (Excuse(r"operating (lb|l|p)\d+", _all_disabled, ours="ERROR"),),
    ),
    Entry(
        "parking",
        "Leaves a dead member of a persistent pool among the backends.",
        "Parks it until it answers again.",
        "OVN kept its clients on it for as long as they tried.",
        (Excuse(_VIPS, _dead_and_persistent),),
    ),
    Entry(
        "empty-pool",
        "Shows a pool without members as ``ONLINE`` if another pool of its protocol has some.",
        "Shows it as if it were the only pool.",
        "One pool's members say nothing about another.",
        (Excuse(r"operating p\d+", _empty_pool_beside_members, "ONLINE"),),
    ),
    Entry(
        "probe-ports",
        "Keeps a probe port for disabled members. Makes every probe port a local port with a MAC "
        "address of its own.",
        "Removes it with the last member that is probed. A network's first probe port has the MAC "
        "address of OVN's probes, and its others have no ``device_id``.",
        "An unused port keeps its subnet from being deleted. A member that learns another MAC "
        "address is marked down although it is healthy.",
        (
            Excuse("port probe-.*", lambda step: "OFFLINE" in _health_of_members(step), ours="-"),
            Excuse("port probe-.*", lambda step: True, ".* device=ovn-lb-hm-.*", ".* device= .*"),
        ),
    ),
    Entry(
        "vip-owner",
        "Gives every VIP port the owner ``ovn-lb:vip``.",
        "Gives it none on a provider network, or under Neutron's ``ignore_lsp_down``.",
        "With an owner, the VIP is dead from behind other routers, or from its own subnet.",
        (Excuse(r"port vip\d", lambda step: True, ".* subnet=e4 .*", lacking="ovn-lb:vip"),),
    ),
    Entry(
        "health-checks",
        "Checks a shared pool on one listener's port only, and does not follow listeners that "
        "change or go. Removing a floating IP drops only one of its checks.",
        "One check for each address and each listener of a monitored pool.",
        "OVN sends traffic to dead members on any port that has no check.",
        (Excuse(_CHECKS, _hazard("monitored-listeners", "floating-ip-checks")),),
    ),
    Entry(
        "disabled-monitor",
        "Goes on probing when a monitor is disabled.",
        "Stops probing; the members are ``NO_MONITOR``.",
        "That is what ``admin_state_up`` means for a monitor.",
        (Excuse(f"{_CHECKS}|{_HEALTH}", _hazard("disabled-monitor")),),
    ),
    Entry(
        "probes-withdrawn",
        "Marks enabled members ``OFFLINE`` when OVN stops probing them, as it does while their "
        "pool, listener or load balancer is disabled. They then leave ``vips`` for good.",
        "Only a disabled member is ``OFFLINE``.",
        "Disabling and enabling a listener should not empty its pool.",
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
        "Misses a floating IP on a VIP port that the user supplied.",
        "Serves every floating IP of every VIP.",
        "The floating IP would not answer.",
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
        "Attachments depend on history: a member that leaves takes its switch along although a "
        "router still reaches it, and leaves its router behind; a router interface that comes "
        "or goes moves every load balancer on the network, whatever its subnet. Additional VIPs "
        "do not count.",
        "A row is on the networks of its VIPs and members, on the routers of their subnets, and "
        "on those routers' other networks.",
        "Clients on a network that was wrongly dropped cannot reach the VIP.",
        (
            Excuse(_PLACES, _members_leave),
            Excuse(_PLACES, lambda step: step.after.lb and len(step.after.lb.vips) > 1, "-"),
            Excuse(_PLACES, _call("router plug", "router unplug")),
        ),
    ),
)
