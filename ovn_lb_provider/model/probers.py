"""The *probers*, which send the probes that OVN cannot, and how their verdicts become one result.

A prober is the service ``octavia-ovn-prober`` on one host. A cloud has a few, and each probes every
member under an HTTP, HTTPS, TLS-HELLO or PING monitor.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ovn_lb_provider.model.enums import StrEnum
from ovn_lb_provider.model.refs import Operating


class Prober(NamedTuple):
    host: str
    alive: bool


Roster = Mapping[str, Prober]  # the cloud's probers, by id


class Vote(StrEnum):
    PASS = "pass"
    FAIL = "fail"
    ABSTAIN = "abstain"  # the prober hears nothing, and may be at fault itself


class Verdict(NamedTuple):
    """What one prober makes of one member."""

    vote: Vote
    answer: str  # the last one, such as "503", or why none came


def alive(roster: Roster) -> dict[str, str]:
    """Return the hosts of the live probers, by prober id."""
    return {id: each.host for id, each in roster.items() if each.alive}


def result(verdicts: Iterable[Verdict | None]) -> Operating | None:
    """Return a member's probe result from the verdict of each live prober, or None if it is open.

    One pass is enough. A member fails only if every prober that does not abstain has failed it. A
    verdict of None is that of a prober which has not decided yet.
    """
    votes = {each and each.vote for each in verdicts} - {Vote.ABSTAIN}
    if Vote.PASS in votes:
        return Operating.ONLINE
    return Operating.ERROR if votes == {Vote.FAIL} else None
