"""Sending heartbeats to the chassis, and noticing the hosts that no longer answer.

* heartbeat: an increment of ``nb_cfg``, which ``ovn-northd`` passes on to the Southbound database.
  Every live chassis *answers* by copying the number. Neutron sends heartbeats too.
* dead chassis: one that has left a heartbeat unanswered for ``timeout`` seconds.
* cut off: so many chassis have stopped answering together that the control plane is blamed, and
  none of them counts as dead.
* lock: of all agents, only the one that holds this Northbound lock sends heartbeats.
* replica: this process's live copy of an OVN database.
"""

import time
from collections import deque
from collections.abc import Callable

from oslo_log import log

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Outage, some
from ovn_lb_provider.model.hosts import Heartbeat, Liveness, MissedHeartbeats
from ovn_lb_provider.ovsdb import heartbeats
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ovsdb.southbound import Southbound

LOG = log.getLogger(__name__)


class HostMonitor:
    """Also runs in agents without the lock, so that a dead host stays dead when the lock moves."""

    def __init__(
        self, nb: Northbound, sb: Southbound, timeout: float, deadline: Callable[[], Deadline]
    ) -> None:
        self.interval = timeout / 15
        self._nb = nb
        self._deadline = deadline
        self._sb = sb
        self._timeout = timeout
        self._missed = MissedHeartbeats(timeout)
        # The latest heartbeat, ours or Neutron's: its number, and when it was first seen.
        self._last_seen = -1, 0.0
        # The pauses that ovn-northd needed after the last two heartbeats. The shorter one counts,
        # because an outage inflates the measurement.
        self._pauses = deque([0.0], maxlen=2)
        self._measured = -1  # the number of the last heartbeat in ``_pauses``
        self._warned = False

    def poll(self) -> None:
        """Tell the Southbound replica which chassis are dead, and send a heartbeat if one is due.

        During an outage, or while the operator has switched answers off, the chassis are not to
        blame, so their time to answer starts again.
        """
        nb, sb, now = self._nb, self._sb, time.monotonic()
        try:
            switched_off = heartbeats.are_switched_off(nb)
            if switched_off:
                self._missed.excuse(now)
            heartbeat = sb.heartbeat()
            liveness = self._judge(heartbeat, now)
            if liveness.dead - sb.dead:
                # A hung server passes no answers on, so test the server before blaming a host.
                sb.hear_from_server(self._deadline().left)
                liveness = self._judge(sb.heartbeat(), now)
        except Outage:
            self._missed.excuse(time.monotonic())
            raise
        if nb.has_lock:
            self._log_changes(liveness, switched_off=switched_off)
        sb.take_for_dead(liveness.dead)
        if heartbeat.number != self._last_seen[0]:
            self._last_seen = heartbeat.number, now
        elif nb.has_lock and heartbeat.answers and liveness.may_send and not switched_off:
            self._send_if_due(heartbeat, now - self._last_seen[1])

    def _judge(self, heartbeat: Heartbeat, now: float) -> Liveness:
        """Return which chassis are dead or cut off, and whether another heartbeat may be sent.

        Chassis that stopped answering long ago, by the wall-clock time of their last answer, are
        not taken for part of a new outage.
        """
        gone = heartbeat.gone_long_ago(time.time(), self._timeout)
        return self._missed.judge(heartbeat, self._sb.dead, now, gone)

    def _send_if_due(self, heartbeat: Heartbeat, waited: float) -> None:
        """Send the next heartbeat, if ``waited``, the seconds since the last one, is long enough.

        Heartbeats are at least a third of the time-out apart, and further if they cost
        ``ovn-northd`` much time. None is sent while OVN probes no member, or while a newer
        heartbeat has not yet reached the Southbound database.
        """
        if waited < self._timeout / 3 or not self._sb.has_probes():
            return
        nb, deadline = self._nb, self._deadline()
        if self._measured != heartbeat.number:
            northd = heartbeats.northd_pass(nb, heartbeat.number, deadline)
            if not northd.is_latest:
                return  # Neutron would blame a backlog of heartbeats on its agents
            self._measured = heartbeat.number
            self._pauses.append(heartbeat.pause(northd.seconds))
        if waited >= min(self._pauses):
            heartbeats.send(nb, heartbeat.number, deadline)

    def _log_changes(self, liveness: Liveness, *, switched_off: bool) -> None:
        """Log the hosts that have died or come back, and when detection stops or resumes."""
        sb, obstacle = self._sb, ""
        for host in sb.hosts(liveness.dead - sb.dead):
            LOG.warning("Host %s has stopped answering OVN, and is taken for dead", host)
        for host in sb.hosts(sb.dead - liveness.dead):
            LOG.info("Host %s answers OVN again", host)
        if switched_off:
            obstacle = f"NB_Global has options:{heartbeats.ANSWERS_OPTION}=false"
        elif liveness.cut_off:
            hosts = some(sorted(sb.hosts(liveness.cut_off)))
            obstacle = f"{hosts} stopped answering OVN together, so the control plane is at fault"
        if obstacle and not self._warned:
            LOG.warning("Dead hosts are not detected for now: %s", obstacle)
        elif self._warned and not obstacle:
            LOG.info("Dead hosts are detected again")
        self._warned = bool(obstacle)
