"""Polling, so that no test depends on how fast the machine is."""

import time

PATIENCE = 30


def until(condition, timeout=PATIENCE):
    """Return the first true value of ``condition()``."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s"
        time.sleep(0.01)
    return value


def becomes(read, expected, timeout=PATIENCE):
    """Wait for ``read()`` to give ``expected``."""
    deadline = time.monotonic() + timeout
    while (actual := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.01)
    assert actual == expected


def stays(read, expected, seconds=1.0):
    """Watch that ``read()`` keeps giving ``expected``."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert read() == expected
        time.sleep(0.02)


def quiet(read, seconds=0.5):
    """Return the value of ``read()`` once it has stopped changing."""
    deadline = time.monotonic() + PATIENCE
    value = read()
    while True:
        time.sleep(seconds)
        previous, value = value, read()
        if value == previous:
            return value
        assert time.monotonic() < deadline, "never stopped changing"
