"""The checks that read only ``octavia.conf`` and the installed packages.

Each check returns an ``Outcome``. If it raises instead, the runner shows the error as a failure.
"""

import difflib
import os
from importlib import metadata
from pathlib import Path

from oslo_config import cfg

from ovn_lb_provider import options, settings
from ovn_lb_provider.clients.octavia import PROVIDER
from ovn_lb_provider.diagnose.checks.outcome import Level, Outcome
from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.model.features import HELP, RETIRED

_ENTRY_POINTS = ("octavia.api.drivers", "octavia.driver_agent.provider_agents")
_QUOTA = cfg.IntOpt("default_load_balancer_quota", default=-1)  # as Octavia defines it
_ENVIRONMENT = "OS_OVN__"  # oslo.config reads options from there too


def provider(conf: cfg.ConfigOpts) -> Outcome:
    """Check that Octavia's enabled provider drivers include ours, and also its default one."""
    group, name = "api_settings", "default_provider_driver"
    listed = _enabled(conf, group, cfg.DictOpt("enabled_provider_drivers"))
    options.register_missing(conf, group, [cfg.StrOpt(name, default="amphora")])
    if (default := settings.value(conf, name, group)) not in listed:
        return Outcome(
            Level.FAILURE,
            f"[{group}] enabled_provider_drivers lacks the {name}, {default!r}, so a create that "
            "names no provider is refused",
            f"Add it, or set {name} = {PROVIDER}, and restart octavia-api.",
        )
    return Outcome(Level.OK, f"[{group}] enabled_provider_drivers has {PROVIDER}")


def agent(conf: cfg.ConfigOpts) -> Outcome:
    """Check that Octavia's enabled provider agents include ours. Raises if not."""
    _enabled(conf, "driver_agent", cfg.ListOpt("enabled_provider_agents"))
    return Outcome(Level.OK, f"[driver_agent] enabled_provider_agents has {PROVIDER}")


def _enabled(conf: cfg.ConfigOpts, group: str, option: cfg.Opt) -> list[str]:
    """Return the provider names that one of Octavia's options lists. Raises if ours is missing.

    ``option`` has the type that Octavia gives it, so a value that Octavia cannot parse fails here
    too.
    """
    options.register_missing(conf, group, [option])
    listed = list(settings.value(conf, option.name, group) or ())
    if PROVIDER not in listed:
        raise ProviderError(f"[{group}] {option.name} = {','.join(listed)!r} lacks {PROVIDER}")
    return listed


def package(_: cfg.ConfigOpts) -> Outcome:
    """Check that this package, and no other, has the entry points for our provider name.

    ovn-octavia-provider uses the same name, so the two cannot be installed together.
    """
    claims = [
        each
        for group in _ENTRY_POINTS
        for each in metadata.entry_points(group=group, name=PROVIDER)
    ]
    ours = [each for each in claims if each.module.startswith("ovn_lb_provider.")]
    if others := sorted(
        {each.dist.name if each.dist else each.module for each in claims if each not in ours}
    ):
        remedy = (
            f"Uninstall {', '.join(others)}, install ovn-lb-provider again, and restart Octavia."
        )
        return Outcome(
            Level.FAILURE, f"{', '.join(others)} also claims the name {PROVIDER}", remedy
        )
    if not ours:
        raise ProviderError(f"no installed package claims the name {PROVIDER}")
    return Outcome(Level.OK, f"only ovn-lb-provider claims the name {PROVIDER}")


def database_options(conf: cfg.ConfigOpts, short: str) -> Outcome:
    """Check the options of the database "nb" or "sb", and name its servers. Raises on a bad value.

    With "nb", all other options of ``[ovn]`` are checked too.
    """
    database = settings.database(conf, short)
    for option in options.OVN if short == "nb" else ():
        settings.value(conf, option.name)
    tls = ", with usable TLS files" if database.tls else ""
    return Outcome(Level.OK, ", ".join(database.remotes) + tls)


def features(conf: cfg.ConfigOpts) -> Outcome:
    """Return an OK outcome that lists which optional features are on, and which are off.

    ``HELP`` has those that a flavor can set too. The other two hold for the whole cloud.
    """
    state = {name: settings.is_on(conf, name) for name in ["detect_dead_hosts", *HELP]}
    state["probe_other_projects"] = settings.value(conf, "probe_other_projects")
    on, off = sorted(x for x in state if state[x]), sorted(x for x in state if not state[x])
    return Outcome(Level.OK, f"on: {', '.join(on) or 'none'}; off: {', '.join(off) or 'none'}")


def option_names(conf: cfg.ConfigOpts) -> Outcome:
    """Return a warning if ``[ovn]`` sets an option that is unknown or no longer used."""
    if unused := _unused_options(conf):
        return Outcome(Level.WARNING, "; ".join(unused))
    return Outcome(Level.OK, "every option in [ovn] is in use")


def _unused_options(conf: cfg.ConfigOpts) -> list[str]:
    """Return a phrase for each ``[ovn]`` option that is set, but unknown or no longer used.

    The phrase suggests a similar name if there is one, and never shows the value.
    """
    known = [option.name for option in options.OVN]
    found = []
    for name in sorted(_names_set(conf).difference(known)):
        if name in RETIRED:
            found.append(f"[ovn] {name} is no longer used: that is always done")
        else:
            guess = "".join(f"; is it {x}?" for x in difflib.get_close_matches(name, known, n=1))
            found.append(f"[ovn] {name} is unknown{guess}")
    return found


def _names_set(conf: cfg.ConfigOpts) -> set[str]:
    """Return the names of all ``[ovn]`` options that the files or the environment set.

    The files are parsed again, because oslo.config shows only the options that are registered.
    """
    files = [Path(name).expanduser() for name in conf.config_file or ()]
    files += [file for name in conf.config_dirs for file in Path(name).expanduser().glob("*.conf")]
    names = {x.removeprefix(_ENVIRONMENT).lower() for x in os.environ if x.startswith(_ENVIRONMENT)}
    for file in files:
        sections: dict[str, dict[str, list[str]]] = {}
        cfg.ConfigParser(str(file), sections).parse()
        names.update(*(keys for name, keys in sections.items() if name.lower() == "ovn"))
    return names


def quota(conf: cfg.ConfigOpts) -> Outcome:
    """Return a warning if Octavia's default quota lets a project have unlimited load balancers."""
    options.register_missing(conf, "quotas", [_QUOTA])
    if (most := settings.value(conf, _QUOTA.name, "quotas")) is not None and most >= 0:
        return Outcome(Level.OK, f"by default, a project may have {most} load balancers")
    return Outcome(
        Level.WARNING,
        "[quotas] default_load_balancer_quota is unlimited, so one project can overload OVN with "
        "load balancers that are each within the limits",
    )
