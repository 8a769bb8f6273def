"""The checks of ``octavia-ovn-status check``. They run side by side, and each has a time limit."""

import contextlib
import dataclasses
import datetime
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from importlib import metadata
from typing import NamedTuple

from oslo_config import cfg

from ovn_lb_provider import options
from ovn_lb_provider.clients.neutron import Neutron
from ovn_lb_provider.clients.octavia import PROVIDER, Octavia
from ovn_lb_provider.clients.sockets import Sockets
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.diagnose import configuration, dead_hosts, foreign_probes, limits
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.errors import ProviderError, some
from ovn_lb_provider.model.enums import StrEnum
from ovn_lb_provider.ovsdb.northbound import LOCK, Abilities, Northbound
from ovn_lb_provider.ovsdb.replica import Replica, Table
from ovn_lb_provider.ovsdb.southbound import Southbound
from ovn_lb_provider.repair import sync
from ovn_lb_provider.repair.findings import Result

_TOTAL = 24  # seconds, which leaves time to start and to stop within 30
_AFTER_LOADING = 4  # seconds for the other checks, if loading a database has used up the total
_ENTRY_POINTS = ("octavia.api.drivers", "octavia.driver_agent.provider_agents")
_DEFAULT_PROBE = 5000  # milliseconds; a server hangs up after two such silences
_READ_EVERYTHING = ("limits", "probes", "sync")  # the checks that take longer in a large cloud
_SYNC = "octavia-ovn-db-sync-util"
# What is hidden, what that costs, and the policies that the provider's requests for it need.
_NEUTRON_NEEDS = {
    "port": (
        "ports",
        "no VIP port can be made",
        "get_port, create_port, update_port, delete_port",
    ),
    "subnet": ("subnets", "members' networks are neither attached nor probed", "get_subnet"),
    "floatingip": (
        "floating IPs",
        "a former member's floating IP is not distributed again",
        "get_floatingip, update_floatingip",
    ),
}


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILURE = "failure"
    SKIPPED = "skipped"


class Verdict(NamedTuple):
    result: Level
    detail: str
    remedy: str | None = None


class _Check(NamedTuple):
    run: Callable[[cfg.ConfigOpts], Verdict]
    remedy: str  # for an error that it raises
    needs: tuple[str, ...] = ()


def run(conf: cfg.ConfigOpts) -> dict[str, Verdict]:
    deadline = Deadline(_TOTAL)
    pending: dict[str, futures.Future[Verdict]] = {name: futures.Future() for name in _CHECKS}

    def perform(name: str, check: _Check) -> None:
        unmet = [
            n for n in check.needs if pending[n].result().result in (Level.FAILURE, Level.SKIPPED)
        ]
        try:
            verdict = (
                Verdict(Level.SKIPPED, f"needs {', '.join(unmet)}") if unmet else check.run(conf)
            )
        except Exception as error:
            verdict = Verdict(
                Level.FAILURE,
                str(error) if isinstance(error, ProviderError) else repr(error),
                check.remedy,
            )
        pending[name].set_result(verdict)

    for item in _CHECKS.items():  # daemons, so that a silent server cannot keep the command alive
        threading.Thread(target=perform, args=item, daemon=True).start()
    futures.wait([pending["nb"], pending["sb"]])  # they have the provider's own limits
    futures.wait(pending.values(), max(deadline.left, _AFTER_LOADING))
    return {
        name: each.result() if each.done() else _late(name, pending)
        for name, each in pending.items()
    }


def _late(name: str, pending: dict[str, "futures.Future[Verdict]"]) -> Verdict:
    if unmet := [each for each in _CHECKS[name].needs if not pending[each].done()]:
        return Verdict(Level.SKIPPED, f"needs {', '.join(unmet)}")
    level = Level.WARNING if name in _READ_EVERYTHING else Level.FAILURE
    return Verdict(level, f"not finished within {_TOTAL} s", _CHECKS[name].remedy)


def _enabled(conf: cfg.ConfigOpts, group: str, option: cfg.Opt) -> list[str]:
    """``option`` has Octavia's own type, so that what Octavia cannot parse fails here too."""
    options.register_missing(conf, group, [option])
    listed = list(options.value(conf, option.name, group) or ())
    if PROVIDER not in listed:
        raise ProviderError(f"[{group}] {option.name} = {','.join(listed)!r} lacks {PROVIDER}")
    return listed


def _provider(conf: cfg.ConfigOpts) -> Verdict:
    group, name = "api_settings", "default_provider_driver"
    listed = _enabled(conf, group, cfg.DictOpt("enabled_provider_drivers"))
    options.register_missing(conf, group, [cfg.StrOpt(name, default="amphora")])
    if (default := options.value(conf, name, group)) not in listed:
        return Verdict(
            Level.FAILURE,
            f"[{group}] enabled_provider_drivers lacks the {name}, {default!r}, so a create that "
            "names no provider is refused",
            f"Add it, or set {name} = {PROVIDER}, and restart octavia-api.",
        )
    return Verdict(Level.OK, f"[{group}] enabled_provider_drivers has {PROVIDER}")


def _agent(conf: cfg.ConfigOpts) -> Verdict:
    _enabled(conf, "driver_agent", cfg.ListOpt("enabled_provider_agents"))
    return Verdict(Level.OK, f"[driver_agent] enabled_provider_agents has {PROVIDER}")


def _package(_: cfg.ConfigOpts) -> Verdict:
    claims = [
        each
        for group in _ENTRY_POINTS
        for each in metadata.entry_points(group=group, name=PROVIDER)
    ]
    ours = [each for each in claims if each.module.startswith("ovn_lb_provider.")]
    if rivals := sorted(
        {each.dist.name if each.dist else each.module for each in claims if each not in ours}
    ):
        remedy = (
            f"Uninstall {', '.join(rivals)}, install ovn-lb-provider again, and restart Octavia."
        )
        return Verdict(
            Level.FAILURE, f"{', '.join(rivals)} also claims the name {PROVIDER}", remedy
        )
    if not ours:
        raise ProviderError(f"no installed package claims the name {PROVIDER}")
    return Verdict(Level.OK, f"only ovn-lb-provider claims the name {PROVIDER}")


def _settings(short: str) -> _Check:
    def check(conf: cfg.ConfigOpts) -> Verdict:
        database = options.database(conf, short)
        for option in options.OVN if short == "nb" else ():  # the agent's and the engine's too
            options.value(conf, option.name)
        return Verdict(
            Level.OK,
            ", ".join(database.remotes) + (", with usable TLS files" if database.tls else ""),
        )

    return _Check(check, "Correct the option, and let Octavia's user read the files that it names.")


@contextlib.contextmanager
def _loaded(conf: cfg.ConfigOpts, short: str) -> Iterator[Replica]:
    """The provider's own replica, given as long as an operation would wait for it."""
    timing, database = options.timing(conf), options.database(conf, short)
    database = dataclasses.replace(database, timeout=min(database.timeout, timing.work))
    with contextlib.closing((Northbound if short == "nb" else Southbound)(database)) as replica:
        replica.start()
        replica.wait_for_dump(timing.request)
        yield replica


def _northbound(conf: cfg.ConfigOpts) -> Verdict:
    with _loaded(conf, "nb") as nb:
        able, version = Abilities.of(nb.schema), nb.schema.get("version")
    if not able.health_checks:
        return Verdict(
            Level.WARNING,
            f"schema {version} has no health checks, so monitors are refused",
            "Upgrade OVN.",
        )
    spread = "can" if able.ipv6_hashing else "cannot, before OVN 25.03,"
    return Verdict(
        Level.OK, f"schema {version}: monitors work; SOURCE_IP {spread} spread IPv6 clients"
    )


def _southbound(conf: cfg.ConfigOpts) -> Verdict:
    with _loaded(conf, "sb") as sb:
        version = sb.schema.get("version")
    if "Service_Monitor" not in sb.schema["tables"]:
        return Verdict(Level.WARNING, f"schema {version} has no probe results", "Upgrade OVN.")
    return Verdict(Level.OK, f"schema {version}: probe results can be read")


def _lock(conf: cfg.ConfigOpts) -> Verdict:
    """The only way to see a lock is to ask for it. Closing the session gives it up."""
    tables = {"NB_Global": Table(["options"])}  # next to nothing, however large the database
    with contextlib.closing(
        Replica("Northbound", "OVN_Northbound", tables, options.database(conf, "nb"))
    ) as nb:
        nb.want_lock(LOCK)
        nb.start()
        nb.wait(options.timing(conf).request)
        if nb.has_lock:
            raise ProviderError(
                "no agent holds the lock, so nobody follows health, routers or floating IPs"
            )
    return Verdict(Level.OK, "an agent holds the lock")


def _failover(conf: cfg.ConfigOpts) -> Verdict:
    """A frozen agent, or one whose host has vanished, keeps the lock until the server hangs up."""
    tables = {"Connection": Table(["target", "inactivity_probe"])}
    with contextlib.closing(
        Replica("Northbound", "OVN_Northbound", tables, options.database(conf, "nb"))
    ) as nb:
        nb.start()
        nb.wait(options.timing(conf).request)
        with nb.reading():
            probes = {
                row.target: next(iter(row.inactivity_probe), _DEFAULT_PROBE)
                for row in nb.rows("Connection").values()
                if row.target.startswith(("ptcp:", "pssl:"))
            }
    if deaf := sorted(target for target, probe in probes.items() if not probe):
        return Verdict(
            Level.WARNING,
            f"the Northbound server never probes its clients on {', '.join(deaf)}, so a frozen "
            "agent would keep the lock for ever",
            "Run `ovn-nbctl set Connection . inactivity_probe=60000`.",
        )
    if not probes:
        return Verdict(Level.OK, "no Connection row turns the server's inactivity probe off")
    return Verdict(
        Level.OK, f"a frozen agent loses the lock within {max(probes.values()) / 500:g} s"
    )


def _sockets(conf: cfg.ConfigOpts) -> Verdict:
    sockets = Sockets(conf)
    sockets.balancer("none")
    sockets.try_status()
    return Verdict(Level.OK, "the driver agent answers on its status and get sockets")


def _neutron(conf: cfg.ConfigOpts) -> Verdict:
    limit = options.timing(conf).request
    neutron = Neutron(conf, limit)
    hidden = neutron.hidden(Deadline(limit))
    at = f"Neutron at {neutron.service.endpoint()}"
    if not hidden:
        return Verdict(Level.OK, f"{at} shows every project's ports, subnets and floating IPs")
    things, losses, policies = zip(*(_NEUTRON_NEEDS[kind] for kind in hidden), strict=True)
    return Verdict(
        Level.WARNING if hidden == ["floatingip"] else Level.FAILURE,
        f"{at} hides other projects' {', '.join(things)}, so {losses[0]}",
        f"Give the [neutron] credentials the admin role, or the policies {', '.join(policies)}.",
    )


def _octavia(conf: cfg.ConfigOpts) -> Verdict:
    limit = options.timing(conf).request
    octavia = Octavia(conf, limit)
    if denied := octavia.denied(Deadline(limit)):
        return Verdict(
            Level.WARNING,
            "recovery, audit and sync cannot read other projects' load balancers",
            f"Give the [service_auth] credentials the admin role, or the policies "
            f"{', '.join(denied)}.",
        )
    return Verdict(
        Level.OK,
        f"[service_auth] can read every project's load balancers at {octavia.service.endpoint()}",
    )


def _pending(conf: cfg.ConfigOpts) -> Verdict:
    timing = options.timing(conf)
    stamps = Octavia(conf, timing.request).pending(Deadline(_TOTAL))
    # By now the agent should have taken over, and finished.
    limit = timing.takeover + timing.report
    since = datetime.datetime.now(datetime.timezone.utc) - datetime.timedelta(seconds=limit)
    if stuck := sorted(
        id for id, each in stamps.items() if (each.updated_at or "") < since.isoformat()
    ):
        remedy = "Start an agent with [ovn] recovery on, and read its log if they stay pending."
        return Verdict(Level.FAILURE, f"pending for over {limit:g} s: {some(stuck)}", remedy)
    return Verdict(Level.OK, "no load balancer is stuck")


def _sync(conf: cfg.ConfigOpts) -> Verdict:
    with contextlib.closing(Engine(conf).start()) as engine:
        summary = sync.Sync(engine, sync.Scope(dry_run=True)).run()
    unwell = [each for each in summary.findings if each.result in (Result.DIFFERENT, Result.FAILED)]
    unwell.sort(key=lambda each: not each.moves_traffic)
    orphans = f"; {len(summary.orphans)} orphans" if summary.orphans else ""
    if not unwell:
        return Verdict(
            Level.OK, f"a sync would change none of {len(summary.findings)} load balancers{orphans}"
        )
    changes = [f"{each.id} ({each.reason or each.differences[0]})" for each in unwell]
    detail = f"a sync would change {len(unwell)} of {len(summary.findings)} load balancers"
    return Verdict(Level.WARNING, f"{detail}{orphans}: {some(changes)}", _CHECKS["sync"].remedy)


def _limits(conf: cfg.ConfigOpts) -> Verdict:
    with _loaded(conf, "nb") as nb:
        assert isinstance(nb, Northbound)
        found = limits.past_a_limit(nb, conf)
    if not found:
        return Verdict(Level.OK, "no load balancer is past a limit")
    return Verdict(
        Level.WARNING,
        f"past a limit, so they can replace members but not grow: {', '.join(found)}",
        "Have their owners split or shrink them, or raise the [ovn] option on every API host.",
    )


def _probes(conf: cfg.ConfigOpts) -> Verdict:
    if options.value(conf, "probe_other_projects"):
        return Verdict(Level.OK, "[ovn] probe_other_projects lets any project's port be probed")
    with contextlib.closing(Engine(conf).start()) as engine:
        engine.nb.wait_for_dump(engine.timing.request)
        found = foreign_probes.find(engine, Deadline(_TOTAL))
    if not found:
        return Verdict(Level.OK, "no project probes another project's port")
    return Verdict(
        Level.WARNING,
        f"probed although their port is another project's: {', '.join(found)}",
        f"Run `{_SYNC} --stop-foreign-probes`, which takes them out of their pools, or set "
        "[ovn] probe_other_projects.",
    )


def _features(conf: cfg.ConfigOpts) -> Verdict:
    on, off = configuration.features(conf)
    return Verdict(Level.OK, f"on: {', '.join(on) or 'none'}; off: {', '.join(off) or 'none'}")


def _option_names(conf: cfg.ConfigOpts) -> Verdict:
    if unused := configuration.unused_options(conf):
        return Verdict(Level.WARNING, "; ".join(unused), _CHECKS["options"].remedy)
    return Verdict(Level.OK, "every option in [ovn] is in use")


def _hosts(conf: cfg.ConfigOpts) -> Verdict:
    if not options.is_on(conf, "detect_dead_hosts"):
        return Verdict(Level.OK, "[ovn] detect_dead_hosts is off, so a crashed host goes unnoticed")
    with _loaded(conf, "nb") as nb:
        assert isinstance(nb, Northbound)
        detail, remedy = dead_hosts.state(nb, conf)
    return Verdict(Level.WARNING if remedy else Level.OK, detail, remedy)


def _quota(conf: cfg.ConfigOpts) -> Verdict:
    if (quota := limits.default_quota(conf)) is not None:
        return Verdict(Level.OK, f"by default, a project may have {quota} load balancers")
    return Verdict(
        Level.WARNING,
        "[quotas] default_load_balancer_quota is unlimited, so one project can overload OVN with "
        "load balancers that are each within the limits",
        _CHECKS["quota"].remedy,
    )


_CHECKS = {
    "provider": _Check(_provider, "Add ovn:OVN to it, and restart octavia-api."),
    "agent": _Check(_agent, "Add ovn to it, and restart octavia-driver-agent."),
    "package": _Check(_package, "Install ovn-lb-provider where Octavia is installed."),
    "nb-options": _settings("nb"),
    "sb-options": _settings("sb"),
    "options": _Check(_option_names, "Correct the name, or delete the line."),
    "features": _Check(_features, "Correct the option.", ("nb-options",)),
    "nb": _Check(
        _northbound,
        "List every Northbound server in [ovn] ovn_nb_connection, and see that one leads.",
        ("nb-options",),
    ),
    "sb": _Check(
        _southbound,
        "List every Southbound server in [ovn] ovn_sb_connection, and see that one leads.",
        ("sb-options",),
    ),
    "lock": _Check(
        _lock, "Start octavia-driver-agent with the ovn agent enabled, and read its log.", ("nb",)
    ),
    "failover": _Check(_failover, "See that the Northbound database answers.", ("nb",)),
    "hosts": _Check(_hosts, "See that both OVN databases answer.", ("nb", "sb")),
    "sockets": _Check(
        _sockets,
        "Run octavia-driver-agent on this host, with the same [driver_agent] socket paths.",
    ),
    "neutron": _Check(_neutron, "See that Neutron is up, and check [neutron] and [service_auth]."),
    "credentials": _Check(
        _octavia, "See that octavia-api is up and in the catalog, and check [service_auth]."
    ),
    "pending": _Check(_pending, "See that octavia-api answers.", ("credentials",)),
    "limits": _Check(_limits, "See that the Northbound database answers.", ("nb",)),
    "probes": _Check(_probes, "See that Neutron answers.", ("nb", "sockets", "neutron")),
    "quota": _Check(
        _quota, "Set [quotas] default_load_balancer_quota to a number, and restart octavia-api."
    ),
    "sync": _Check(
        _sync,
        f"Read `{_SYNC} --dry-run`, then run it without the flag.",
        ("nb", "sockets", "neutron", "credentials"),
    ),
}
