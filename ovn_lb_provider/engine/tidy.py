"""What follows a committed plan in Neutron. Every step is safe to repeat."""

from collections.abc import Collection
from functools import partial

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.engine import probe_ports, survey, vip_ports
from ovn_lb_provider.engine.core import Engine
from ovn_lb_provider.engine.path import Outlook, Passage, Plan, every_member
from ovn_lb_provider.engine.patience import Journal, patiently
from ovn_lb_provider.engine.queue import Steps
from ovn_lb_provider.layout import member_nats
from ovn_lb_provider.layout.ports import Port
from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.changes import Change


def tidy(
    engine: Engine, first: Plan, last: Plan, deadline: Deadline, journal: Journal
) -> Steps[None]:
    """``first`` is the first plan that was sent, and ``last`` the one known to hold."""
    after = last.after
    earlier = [view for view in (first.stored.balancer, first.before, last.graph) if view]
    if after and (chosen := {port.id for port in last.probe_ports}):
        yield from patiently(
            partial(_confirm, engine, after.id, chosen, deadline), deadline, journal
        )

    unused = _probed(first.stored.balancer) | {str(port.probes) for port in last.probe_ports}
    unused -= _probed(after)
    unused |= {id for view in earlier for id in _monitored(view)} - _monitored(after)
    find = partial(probe_ports.find, engine, unused, deadline)
    for port in (yield from patiently(find, deadline, journal)):
        yield from release(engine, port, deadline, journal)

    nats = [nat for view in earlier for nat in member_nats.to_hand_back(view, after, first.around)]
    for id in dict.fromkeys(nat.floating_ip_id for nat in nats):
        yield from patiently(
            partial(engine.neutron.refresh_floating_ip, id, deadline), deadline, journal
        )

    if first.before and not after:
        yield from patiently(
            partial(vip_ports.delete, engine, first.before, deadline), deadline, journal
        )


def release(engine: Engine, port: Port, deadline: Deadline, journal: Journal) -> Steps[bool]:
    """Delete a probe port unless it is in use. Returns whether it went."""

    def in_use() -> bool:
        engine.nb.catch_up(deadline)
        return bool(probe_ports.users(engine, port))

    def mend_latecomers() -> None:
        engine.nb.catch_up(deadline)
        for id in probe_ports.users(engine, port):
            _remap(engine, id, deadline)

    if (yield from patiently(in_use, deadline, journal)):
        return False
    yield from patiently(lambda: engine.neutron.delete_port(port.id, deadline), deadline, journal)
    yield from patiently(mend_latecomers, deadline, journal)
    return True


def _confirm(engine: Engine, id: str, port_ids: Collection[str], deadline: Deadline) -> None:
    if len(engine.neutron.ports_by("id", port_ids, deadline)) < len(port_ids):
        _remap(engine, id, deadline)


def _remap(engine: Engine, id: str, deadline: Deadline) -> None:
    plan = Passage(engine, id, Change(), deadline).write(
        Outlook(may_rebuild=False, recheck=every_member)
    )
    _confirm(engine, id, {port.id for port in plan.probe_ports}, deadline)


def _probed(balancer: Balancer | None) -> set[str]:
    return survey.subnet_ids(m for m in balancer.members() if m.probe) if balancer else set()


def _monitored(balancer: Balancer | None) -> set[str]:
    return survey.subnet_ids(m for _, m in balancer.monitored_members()) if balancer else set()
