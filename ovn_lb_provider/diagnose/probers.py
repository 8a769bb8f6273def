"""What the probers make of a member or a pool, as phrases for an operator.

A *prober* is the service that probes in OVN's place for an HTTP, HTTPS, TLS-HELLO or PING monitor.
In a phrase, "it" is the member or the monitor.
"""

from collections.abc import Iterator

from ovn_lb_provider.diagnose import security_groups
from ovn_lb_provider.diagnose.evidence import Evidence
from ovn_lb_provider.model.member import Member
from ovn_lb_provider.model.pool import Pool
from ovn_lb_provider.model.probers import Vote


def of_monitor(pool: Pool, evidence: Evidence) -> Iterator[str]:
    """Yield the reason why the monitor of a pool for the probers notices nothing, if it does."""
    if evidence.probers is None:
        return
    probed = [member for member in pool.members.values() if member.probe]
    verdicts = [each for member in probed for each in evidence.verdicts.get(member.id, ())]
    if not evidence.probers:
        yield "no prober is alive, so its members stay as they last were"
    elif verdicts and all(each and each.vote is Vote.ABSTAIN for each in verdicts):
        why = list(of_member(pool, probed[0], evidence))[-1]
        yield f"no prober hears any member, so they stay as they last were; {probed[0].ip}: {why}"


def of_member(pool: Pool, member: Member, evidence: Evidence) -> Iterator[str]:
    """Yield each last answer with the hosts of the probers that got it, and what keeps them out."""
    if not (pool.monitor and (request := pool.monitor.request) and member.probe):
        return
    hosts: dict[str, list[str]] = {}
    verdicts = evidence.verdicts.get(member.id, ())
    for host, verdict in zip((evidence.probers or {}).values(), verdicts, strict=False):
        answer = verdict.answer if verdict else "no verdict yet"
        answer += f" from {request.url_path}" if answer.isdecimal() else ""
        hosts.setdefault(answer, []).append(host)
    yield from (f"the probe from {', '.join(who)}: {answer}" for answer, who in hosts.items())
    if not any(each and each.vote is Vote.PASS for each in verdicts):
        yield from security_groups.keeps_probers_out(request.type, member, evidence)
