"""The checks of the two OVN databases, of the agents' lock, and of the detection of dead hosts.

* replica: a live copy of an OVN database.
* lock: of all agents, only the one that holds this lock in the Northbound database works.

Each check returns an ``Outcome``. If it raises instead, the runner shows the error as a failure.
"""

import contextlib
import dataclasses
from collections.abc import Iterator

from oslo_config import cfg

from ovn_lb_provider import settings
from ovn_lb_provider.diagnose.checks import hosts
from ovn_lb_provider.diagnose.checks.outcome import Level, Outcome
from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.ovsdb.northbound import SHARED_LOCK, Northbound
from ovn_lb_provider.ovsdb.replica import Replica, Table
from ovn_lb_provider.ovsdb.southbound import Southbound

_DEFAULT_PROBE = 5000  # milliseconds; a server drops a client that is silent for twice as long


@contextlib.contextmanager
def loaded(conf: cfg.ConfigOpts, short: str) -> Iterator[Replica]:
    """Yield a loaded replica of the database "nb" or "sb", as the provider would make it.

    The load may take only as long as an operation would wait for it. Raises if it fails.
    """
    timing, database = settings.timing(conf), settings.database(conf, short)
    database = dataclasses.replace(database, timeout=min(database.timeout, timing.work))
    with contextlib.closing((Northbound if short == "nb" else Southbound)(database)) as replica:
        replica.start()
        replica.wait_for_dump(timing.request)
        yield replica


def northbound(conf: cfg.ConfigOpts) -> Outcome:
    """Check that the Northbound database loads. Name its schema, and whether it can hash IPv6."""
    with loaded(conf, "nb") as nb:
        assert isinstance(nb, Northbound)
        able, version = nb.hashes_ipv6, nb.schema.get("version")
    spread = "can" if able else "cannot, before OVN 25.03,"
    return Outcome(
        Level.OK, f"schema {version}: monitors work; SOURCE_IP {spread} spread IPv6 clients"
    )


def southbound(conf: cfg.ConfigOpts) -> Outcome:
    """Check that the Southbound database loads, and name its schema."""
    with loaded(conf, "sb") as sb:
        version = sb.schema.get("version")
    return Outcome(Level.OK, f"schema {version}: probe results can be read")


def lock(conf: cfg.ConfigOpts) -> Outcome:
    """Check that an agent of either provider holds the lock. Raises if none does.

    The only way to see a lock is to ask for it: if this check gets the lock, nobody had it. Closing
    the session gives it up again.
    """
    tables = {"NB_Global": Table(["options"])}  # next to nothing, however large the database
    with contextlib.closing(
        Replica("Northbound", "OVN_Northbound", tables, settings.database(conf, "nb"))
    ) as nb:
        nb.want_lock(SHARED_LOCK)
        nb.start()
        nb.wait(settings.timing(conf).request)
        if nb.has_lock:
            raise ProviderError(
                "no agent holds the lock, so nobody follows health, routers or floating IPs"
            )
    return Outcome(Level.OK, "an agent holds the lock")


def failover(conf: cfg.ConfigOpts) -> Outcome:
    """Return a warning if the Northbound server's inactivity probe is off on a TCP or SSL port.

    A frozen agent, or one whose host has vanished, keeps the lock until the server drops its
    connection. Without the probe, the server never does.
    """
    tables = {"Connection": Table(["target", "inactivity_probe"])}
    with contextlib.closing(
        Replica("Northbound", "OVN_Northbound", tables, settings.database(conf, "nb"))
    ) as nb:
        nb.start()
        nb.wait(settings.timing(conf).request)
        with nb.reading():
            probes = {
                row.target: next(iter(row.inactivity_probe), _DEFAULT_PROBE)
                for row in nb.rows("Connection").values()
                if row.target.startswith(("ptcp:", "pssl:"))
            }
    if unprobed := sorted(target for target, probe in probes.items() if not probe):
        return Outcome(
            Level.WARNING,
            f"the Northbound server never probes its clients on {', '.join(unprobed)}, so a frozen "
            "agent would keep the lock for ever",
            "Run `ovn-nbctl set Connection . inactivity_probe=60000`.",
        )
    if not probes:
        return Outcome(Level.OK, "no Connection row turns the server's inactivity probe off")
    return Outcome(
        Level.OK, f"a frozen agent loses the lock within {max(probes.values()) / 500:g} s"
    )


def dead_hosts(conf: cfg.ConfigOpts) -> Outcome:
    """Return a warning if ``detect_dead_hosts`` is on, but a crashed host would go unnoticed."""
    if not settings.is_on(conf, "detect_dead_hosts"):
        return Outcome(Level.OK, "[ovn] detect_dead_hosts is off, so a crashed host goes unnoticed")
    with loaded(conf, "nb") as nb:
        assert isinstance(nb, Northbound)
        detail, remedy = hosts.state(nb, conf)
    return Outcome(Level.WARNING if remedy else Level.OK, detail, remedy)
