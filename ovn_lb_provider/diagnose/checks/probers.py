"""The check of the *probers*, which send the probes of HTTP, HTTPS, TLS-HELLO and PING monitors."""

from oslo_config import cfg

from ovn_lb_provider.diagnose.checks.databases import loaded
from ovn_lb_provider.diagnose.checks.outcome import Level, Outcome
from ovn_lb_provider.errors import some
from ovn_lb_provider.ovsdb import roster
from ovn_lb_provider.ovsdb.northbound import Northbound


def check(conf: cfg.ConfigOpts) -> Outcome:
    """Return a warning if a prober is dead, and a failure if monitors have none left."""
    with loaded(conf, "nb") as nb:
        assert isinstance(nb, Northbound)
        listed, ids = sorted(roster.read(nb).values()), roster.balancer_ids(nb)
    alive, dead = ([x.host for x in listed if x.alive is state] for state in (True, False))
    detail = "; ".join(
        f"{state} on {some(hosts)}" for state, hosts in [("alive", alive), ("dead", dead)] if hosts
    )
    if ids and not alive:
        frozen = f"no prober is alive, so the members of {some(ids)} stay as they last were"
        return Outcome(Level.FAILURE, f"{frozen}; {detail}" if detail else frozen)
    if not listed:
        return Outcome(
            Level.OK, "none runs, so HTTP, HTTPS, TLS-HELLO and PING monitors are refused"
        )
    return Outcome(Level.WARNING if dead else Level.OK, detail)
