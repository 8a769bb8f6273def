"""Trouble on purpose. Each context manager puts things right when it ends."""

import configparser
import contextlib
from collections.abc import Iterator

from tools.cloud.services import kill, start, stop
from tools.cloud.settings import COMMIT_DELAY, ETC

__all__ = [
    "AGENT",
    "API",
    "NB",
    "SB",
    "configured",
    "kill",
    "slow_commits",
    "start",
    "stop",
    "stopped",
]

API = "octavia-api"
AGENT = "octavia-driver-agent"
NB = "ovn-nb"
SB = "ovn-sb"


@contextlib.contextmanager
def stopped(*names: str) -> Iterator[None]:
    stop(*names)
    try:
        yield
    finally:
        start(*names)


@contextlib.contextmanager
def slow_commits(seconds: float) -> Iterator[None]:
    """Make octavia-api wait before each commit, long after it has called the provider."""
    COMMIT_DELAY.write_text(str(seconds))
    try:
        yield
    finally:
        COMMIT_DELAY.unlink()


@contextlib.contextmanager
def configured(service: str, section: str, **options: object) -> Iterator[None]:
    """Run one of Octavia's services, and no other, with more options in octavia.conf."""
    file = ETC / "octavia.conf"
    original = file.read_text()
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(original)
    parser.read_dict({section: {name: str(value) for name, value in options.items()}})
    try:
        with stopped(service), file.open("w") as changed:
            parser.write(changed)
    finally:
        file.write_text(original)  # at once, lest a service started meanwhile keeps the options
    try:
        yield
    finally:
        stop(service)
        start(service)
