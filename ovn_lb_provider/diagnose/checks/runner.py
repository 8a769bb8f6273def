"""The table of all checks, and ``run``, which runs them in parallel under a time limit."""

import threading
from collections.abc import Callable
from concurrent import futures
from functools import partial
from typing import NamedTuple

from oslo_config import cfg

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.diagnose.checks import (
    balancers,
    configuration,
    databases,
    filters,
    probers,
    services,
)
from ovn_lb_provider.diagnose.checks.outcome import TOTAL, Level, Outcome
from ovn_lb_provider.errors import ProviderError

_AFTER_LOADING = 4  # seconds for the other checks, if loading a database has used up the total
_READ_EVERYTHING = (
    "limits",
    "filters",
    "probers",
    "probes",
    "sync",
)  # the checks that take longer in a large cloud
_BAD_OPTION = "Correct the option, and let Octavia's user read the files that it names."


class _Check(NamedTuple):
    run: Callable[[cfg.ConfigOpts], Outcome]
    remedy: str  # shown if the check raises, or warns or fails without a remedy of its own
    needs: tuple[str, ...] = ()  # it is skipped if one of these checks fails or is skipped


def run(conf: cfg.ConfigOpts) -> dict[str, Outcome]:
    """Run all checks in parallel, and return their outcomes by name, in the table's order.

    A check that has not finished in time gets an outcome that says so.
    """
    deadline = Deadline(TOTAL)
    pending: dict[str, futures.Future[Outcome]] = {name: futures.Future() for name in _CHECKS}

    def perform(name: str, check: _Check) -> None:
        """Wait for the checks that this one needs, then run or skip it, and store its outcome.

        An error that the check raises becomes a failure.
        """
        unmet = [
            n for n in check.needs if pending[n].result().result in (Level.FAILURE, Level.SKIPPED)
        ]
        try:
            outcome = (
                Outcome(Level.SKIPPED, f"needs {', '.join(unmet)}") if unmet else check.run(conf)
            )
        except Exception as error:
            outcome = Outcome(
                Level.FAILURE,
                str(error) if isinstance(error, ProviderError) else repr(error),
                check.remedy,
            )
        if outcome.result in (Level.WARNING, Level.FAILURE):
            outcome = outcome._replace(remedy=outcome.remedy or check.remedy)
        pending[name].set_result(outcome)

    for item in _CHECKS.items():  # daemons, so that a silent server cannot keep the command alive
        threading.Thread(target=perform, args=item, daemon=True).start()
    futures.wait([pending["nb"], pending["sb"]])  # these two have time-outs of their own
    futures.wait(pending.values(), max(deadline.left, _AFTER_LOADING))
    return {
        name: each.result() if each.done() else _timed_out(name, pending)
        for name, each in pending.items()
    }


def _timed_out(name: str, pending: dict[str, "futures.Future[Outcome]"]) -> Outcome:
    """Return the outcome for a check that has not finished in time.

    It is SKIPPED if a check that it needs has not finished either. It is only a warning for a check
    that reads all load balancers, since the cloud may just be large. Otherwise it is a failure.
    """
    if unmet := [each for each in _CHECKS[name].needs if not pending[each].done()]:
        return Outcome(Level.SKIPPED, f"needs {', '.join(unmet)}")
    level = Level.WARNING if name in _READ_EVERYTHING else Level.FAILURE
    return Outcome(level, f"not finished within {TOTAL} s", _CHECKS[name].remedy)


_CHECKS = {
    "provider": _Check(configuration.provider, "Add ovn:OVN to it, and restart octavia-api."),
    "agent": _Check(configuration.agent, "Add ovn to it, and restart octavia-driver-agent."),
    "package": _Check(configuration.package, "Install ovn-lb-provider where Octavia is installed."),
    "nb-options": _Check(partial(configuration.database_options, short="nb"), _BAD_OPTION),
    "sb-options": _Check(partial(configuration.database_options, short="sb"), _BAD_OPTION),
    "options": _Check(configuration.option_names, "Correct the name, or delete the line."),
    "features": _Check(configuration.features, "Correct the option.", ("nb-options",)),
    "nb": _Check(
        databases.northbound,
        "List every Northbound server in [ovn] ovn_nb_connection, and see that one leads.",
        ("nb-options",),
    ),
    "sb": _Check(
        databases.southbound,
        "List every Southbound server in [ovn] ovn_sb_connection, and see that one leads.",
        ("sb-options",),
    ),
    "lock": _Check(
        databases.lock,
        "Start octavia-driver-agent with the ovn agent enabled, and read its log.",
        ("nb",),
    ),
    "failover": _Check(databases.failover, "See that the Northbound database answers.", ("nb",)),
    "hosts": _Check(databases.dead_hosts, "See that both OVN databases answer.", ("nb", "sb")),
    "sockets": _Check(
        services.sockets,
        "Run octavia-driver-agent on this host, with the same [driver_agent] socket paths.",
    ),
    "neutron": _Check(
        services.neutron, "See that Neutron is up, and check [neutron] and [service_auth]."
    ),
    "credentials": _Check(
        services.octavia, "See that octavia-api is up and in the catalog, and check [service_auth]."
    ),
    "pending": _Check(balancers.pending, "See that octavia-api answers.", ("credentials",)),
    "limits": _Check(balancers.limits, "See that the Northbound database answers.", ("nb",)),
    "filters": _Check(
        filters.check,
        "Remove the cause, and see that an agent runs: it repairs the rules.",
        ("nb",),
    ),
    "probers": _Check(
        probers.check,
        "Start octavia-ovn-prober and read its log, or run it once with --retire.",
        ("nb",),
    ),
    "probes": _Check(
        balancers.foreign_probes, "See that Neutron answers.", ("nb", "sockets", "neutron")
    ),
    "quota": _Check(
        configuration.quota,
        "Set [quotas] default_load_balancer_quota to a number, and restart octavia-api.",
    ),
    "sync": _Check(
        balancers.differences,
        f"Read `{balancers.SYNC} --dry-run`, then run it without the flag.",
        ("nb", "sockets", "neutron", "credentials"),
    ),
}
