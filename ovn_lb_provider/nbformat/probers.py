"""What the provider and the probers tell each other through OVN's databases.

A *prober* is the service that probes in OVN's place for an HTTP, HTTPS, TLS-HELLO or PING monitor.

===============================  ==========  ====================================================
In the ``external_ids`` of       Written by  Is
===============================  ==========  ====================================================
a load balancer's row            a plan      each monitor's request, and each member's port
``NB_Global``                    the agent   the *roster*: the probers, and whether each is alive
a prober's ``Chassis_Private``   the prober  its host's name, and its verdicts for each pool
===============================  ==========  ====================================================

Parsers skip what they cannot read.
"""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict

from ovn_lb_provider.model.balancer import Balancer
from ovn_lb_provider.model.member import Probe
from ovn_lb_provider.model.probers import Prober, Roster, Verdict, Vote
from ovn_lb_provider.model.requests import Request, RequestType
from ovn_lb_provider.nbformat import keys

ROSTER = "ovn-lb-provider:probers"
HOST = "ovn-lb-provider:prober_host"
VERDICTS = "ovn-lb-provider:verdicts:"  # followed by a pool's id


def prober_id(chassis: str) -> str:
    """Return the id of the prober on this chassis. Tenants see it, so it does not name the host."""
    return hashlib.sha256(chassis.encode()).hexdigest()[:12]


def lock(id: str) -> str:
    """Return the name of the Northbound lock by which this prober shows that it is alive."""
    return f"ovn_lb_provider_prober_{id}"


def row_entries(part: Balancer) -> dict[str, str]:
    """Return the probers' keys for a row with these pools. A key without a value must go."""
    pools = [pool for pool in part.pools.values() if pool.by_prober]
    requests = {x.id: asdict(x.monitor.request) for x in pools if x.monitor and x.monitor.request}
    probes = {m.id: m.probe for pool in pools for m in pool.members.values() if m.probe}
    ports = {id: probe.port_id for id, probe in probes.items()}
    return {
        keys.FOR_PROBERS: "True" if pools else "",
        keys.REQUESTS: json.dumps(requests, sort_keys=True) if requests else "",
        keys.PROBED_PORTS: json.dumps(ports, sort_keys=True) if ports else "",
        keys.PROJECT: min((probe.project_id for probe in probes.values()), default=""),
    }


def requests(external_ids: Mapping[str, str], damage: list[str]) -> dict[str, Request]:
    """Return the requests on a load balancer's row, by pool id. Faults go to ``damage``."""
    if keys.REQUESTS not in external_ids:
        return {}
    stored, found = keys.json_object(external_ids[keys.REQUESTS]), {}
    for id, given in stored.items():
        with contextlib.suppress(AttributeError, KeyError, TypeError, ValueError):
            texts = {name: str(x) for name, x in given.items() if name != "type"}
            found[id] = Request(RequestType(given["type"]), **texts)
    if not found or len(found) < len(stored):
        damage.append("a monitor's request is unreadable")
    return found


def probes(external_ids: Mapping[str, str]) -> dict[str, Probe]:
    """Return the probers' probes on a load balancer's row, by member id."""
    ports, project_id = external_ids.get(keys.PROBED_PORTS), external_ids.get(keys.PROJECT, "")
    return {id: Probe(str(port), "", project_id) for id, port in keys.json_object(ports).items()}


def roster_text(roster: Roster) -> str:
    return json.dumps({id: each._asdict() for id, each in roster.items()}, sort_keys=True)


def parse_roster(text: str | None) -> Roster:
    return {
        id: Prober(str(each.get("host", "")), each.get("alive") is True)
        for id, each in keys.json_object(text).items()
        if isinstance(each, dict)
    }


def verdicts_text(monitor_id: str, verdicts: Mapping[str, Verdict]) -> str:
    """Return the value of a pool's key, for one prober's verdicts by member id."""
    return json.dumps({monitor_id: verdicts}, sort_keys=True, separators=(",", ":"))


def parse_verdicts(text: str | None, monitor_id: str) -> dict[str, Verdict]:
    """Return the verdicts in a pool's value, by member id. Another monitor's do not count."""
    stored, found = keys.json_object(text).get(monitor_id), {}
    for id, each in stored.items() if isinstance(stored, dict) else ():
        with contextlib.suppress(TypeError, ValueError):
            vote, answer = each
            found[id] = Verdict(Vote(vote), str(answer))
    return found
