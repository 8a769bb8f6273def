"""What the prober's root process and its unprivileged worker tell each other.

Each message is one packet. A *job* comes with the socket of one probe, and a *result* answers it.
Both begin with the probe's number.
"""

import functools
import json
from dataclasses import asdict
from typing import NamedTuple

from ovn_lb_provider.model.enums import StrEnum
from ovn_lb_provider.model.requests import Request, RequestType

LONGEST = 32768  # bytes
PING = b"ping"  # instead of a number. Such a message has no socket, and is sent back as it is


class Job(NamedTuple):
    request: Request
    endpoint: str  # the member's address and port, as in a Host header
    timeout: int

    def encode(self) -> bytes:
        return f"{self.endpoint} {self.timeout} {json.dumps(asdict(self.request))}".encode()

    @classmethod
    def decode(cls, data: bytes) -> "Job":
        endpoint, timeout, request = data.decode().split(" ", 2)
        return cls(_parse_request(request), endpoint, int(timeout))


@functools.lru_cache(2048)
def _parse_request(text: str) -> Request:
    given = json.loads(text)
    return Request(RequestType(given.pop("type")), **given)


class Outcome(StrEnum):
    RIGHT = "right"
    WRONG = "wrong"  # the member was heard, but not as its monitor expects
    SILENT = "silent"
    UNKNOWN = "unknown"  # the probe was not sent, or the prober was too busy to time it


class Result(NamedTuple):
    outcome: Outcome
    answer: str  # in the prober's own words: none of the member's text is kept
    seconds: float = 0  # of the worker's CPU time, for TLS and for reading

    def encode(self) -> bytes:
        return json.dumps(self).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Result":
        outcome, answer, seconds = json.loads(data)
        return cls(Outcome(outcome), str(answer)[:80], float(seconds))
