"""Which probes must be started afresh, because their monitor's delay has been shortened.

OVN times a member's next probe when the last one ends. So after a change from an hour to a second,
it would still wait for the rest of the hour. It forgets that time only when the member's
``Service_Monitor`` row goes.

So every load balancer *pauses* that probe until the row has gone, and then *resumes* it.

* target: what OVN probes: a Neutron port, an address, a port number and a protocol.
* interval: OVN's word for the delay.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from uuid import UUID

from ovn_lb_provider.model.health import ProbeResults, Restart, Target
from ovn_lb_provider.model.member import RestartPhase

# Seconds.
_TOLERATED = 30  # a probe that is at most this late is waited for
_LONGEST_PAUSE = 30  # the row stays if somebody else has it probed
_NOTICE = 2  # for the member's host to see that the row has gone
_REMEMBERED = 60  # after a restart's end, so that the next counts as one in a row

# Two monitors with one target may take turns at setting its interval, and restart it for ever.
_MOST_IN_A_ROW = 5


@dataclass
class _Record:
    """One target's restart. Times are monotonic."""

    resume_at: float
    first_result_in: int  # seconds after resuming
    in_a_row: int  # the restarts so far, each soon after the one before

    @property
    def end_at(self) -> float:
        return self.resume_at + self.first_result_in


class ProbeRestarts:
    """Follows the Southbound database's ``Service_Monitor`` rows, and times the restarts."""

    def __init__(self) -> None:
        self._long_intervals: dict[UUID, int] = {}  # by ``Service_Monitor`` row
        self._to_go: dict[UUID, _Record] = {}  # the rows of paused probes
        self._records: dict[Target, _Record] = {}
        self._prune_at = 0.0

    def note_row(self, uuid: UUID, target: Target, interval: int, first_result_in: int) -> None:
        """Note a new or changed row. Begin a restart if its interval has become much shorter.

        ``first_result_in`` is the seconds that a new probe needs to find the server healthy.
        """
        was = self._long_intervals.pop(uuid, 0)
        if interval > _TOLERATED:
            self._long_intervals[uuid] = interval
        if was - interval <= _TOLERATED:
            return
        self._prune()
        before = self._records[target].in_a_row if target in self._records else 0
        if before < _MOST_IN_A_ROW:
            record = _Record(time.monotonic() + _LONGEST_PAUSE, first_result_in, before + 1)
            self._records[target] = self._to_go[uuid] = record

    def note_deletion(self, uuid: UUID) -> None:
        """Note that a row has gone. If its probe is paused, it will resume shortly."""
        self._long_intervals.pop(uuid, None)
        if record := self._to_go.pop(uuid, None):
            record.resume_at = min(record.resume_at, time.monotonic() + _NOTICE)

    def running(self, targets: set[Target], results: ProbeResults) -> Mapping[Target, Restart]:
        """Return the restarts of these targets. One ends with the resumed probe's first result."""
        now, found = time.monotonic(), {}
        for target in targets & self._records.keys():
            record = self._records[target]
            if now < record.resume_at:
                found[target] = Restart(RestartPhase.PAUSED, record.resume_at - now)
            elif now < record.end_at and not results.get(target):
                found[target] = Restart(RestartPhase.RESUMED, record.end_at - now)
        return found

    def _prune(self) -> None:
        """Forget the restarts that ended a while ago. It looks only now and then."""
        if (now := time.monotonic()) >= self._prune_at:
            self._prune_at = now + _REMEMBERED
            self._records = {
                target: each
                for target, each in self._records.items()
                if now < each.end_at + _REMEMBERED
            }
