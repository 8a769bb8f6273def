"""Restarts of a probe come to an end, whatever other monitors of its target do."""

import uuid

from ovn_lb_provider.model.health import Target
from ovn_lb_provider.model.member import RestartPhase
from ovn_lb_provider.model.pool import Protocol
from ovn_lb_provider.ovsdb import probe_restarts

TARGET = Target("port", "10.0.0.5", 80, Protocol.TCP)


def test_two_monitors_that_take_turns_do_not_restart_a_probe_for_ever(monkeypatch):
    now = 0
    monkeypatch.setattr(probe_restarts.time, "monotonic", lambda: now)
    restarts, paused = probe_restarts.ProbeRestarts(), 0
    for _ in range(8):
        row = uuid.uuid4()
        restarts.note_row(row, TARGET, 3600, 10)
        restarts.note_row(row, TARGET, 5, 10)
        restart = restarts.running({TARGET}, {}).get(TARGET)
        paused += bool(restart and restart.phase is RestartPhase.PAUSED)
        restarts.note_deletion(row)
        now += 3
    assert paused == 5


def test_a_pause_ends_although_somebody_else_keeps_the_probe(monkeypatch):
    now = 0
    monkeypatch.setattr(probe_restarts.time, "monotonic", lambda: now)
    restarts, row = probe_restarts.ProbeRestarts(), uuid.uuid4()
    restarts.note_row(row, TARGET, 3600, 10)
    restarts.note_row(row, TARGET, 5, 10)
    assert restarts.running({TARGET}, {}) == {TARGET: (RestartPhase.PAUSED, 30)}
    now = 30
    assert restarts.running({TARGET}, {}) == {TARGET: (RestartPhase.RESUMED, 10)}
    now = 40
    assert restarts.running({TARGET}, {}) == {}
