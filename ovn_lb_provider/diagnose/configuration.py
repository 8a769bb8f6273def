"""What the ``[ovn]`` section turns on, and which of its lines have no effect."""

import difflib
import os
from pathlib import Path

from oslo_config import cfg

from ovn_lb_provider import options
from ovn_lb_provider.model.features import HELP, RETIRED

_ENVIRONMENT = "OS_OVN__"  # oslo.config reads options from there too


def features(conf: cfg.ConfigOpts) -> tuple[list[str], list[str]]:
    """The names of the features that are on, and of those that are off."""
    state = {name: options.is_on(conf, name) for name in ["detect_dead_hosts", *HELP]}
    state["probe_other_projects"] = options.value(conf, "probe_other_projects")
    return sorted(x for x in state if state[x]), sorted(x for x in state if not state[x])


def unused_options(conf: cfg.ConfigOpts) -> list[str]:
    """A phrase for each option that is set, but unknown or no longer used. Values are left out."""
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
    files = [Path(name).expanduser() for name in conf.config_file or ()]
    files += [file for name in conf.config_dirs for file in Path(name).expanduser().glob("*.conf")]
    names = {x.removeprefix(_ENVIRONMENT).lower() for x in os.environ if x.startswith(_ENVIRONMENT)}
    for file in files:
        sections: dict[str, dict[str, list[str]]] = {}
        cfg.ConfigParser(str(file), sections).parse()
        names.update(*(keys for name, keys in sections.items() if name.lower() == "ovn"))
    return names
