"""A prober without packets: its real sessions with OVN, and verdicts that a test dictates."""

import json
import math

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.model.probers import Verdict, Vote
from ovn_lb_provider.nbformat import probers
from ovn_lb_provider.prober.databases import Monitors, OwnChassis
from ovn_lb_provider.settings import Database

from . import wait


def alive(ovn):
    """By host, whether the agent takes its prober to be alive."""
    text = ovn.nb.one("NB_Global").external_ids.get("ovn-lb-provider:probers", "{}")
    return {each["host"]: each["alive"] for each in json.loads(text).values()}


class Prober:
    def __init__(self, ovn, host):
        ovn.chassis(host)
        self.host, self.id = host, probers.prober_id(host)
        nb, sb = (Database((x.remote,), None, 30, 1, 60_000) for x in (ovn.nb, ovn.sb))
        self.monitors, self._chassis = Monitors(nb, self.id), OwnChassis(sb, host)
        self._verdicts = {}
        for replica in self.monitors, self._chassis:
            replica.start()
            replica.wait(wait.PATIENCE)
        self._publish()
        self.resume()

    def says(self, vote, monitor, *members, answer="200"):
        verdicts = self._verdicts.setdefault((monitor.pool_id, monitor.id), {})
        verdicts |= {member.id: Verdict(Vote(vote), answer) for member in members}
        self._publish()

    def hang(self):
        """Stop working, but keep the connections."""
        self.monitors.show_alive(0)

    def resume(self):
        self.monitors.show_alive(math.inf)

    def retire(self):
        self.hang()
        self._chassis.publish({}, Deadline(wait.PATIENCE))

    def close(self):
        self.monitors.close()
        self._chassis.close()

    def _publish(self):
        entries = {
            probers.VERDICTS + pool_id: probers.verdicts_text(monitor_id, verdicts)
            for (pool_id, monitor_id), verdicts in self._verdicts.items()
        }
        self._chassis.publish(entries | {probers.HOST: self.host}, Deadline(wait.PATIENCE))
