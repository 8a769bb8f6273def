"""``octavia-ovn-status``: checks the provider's set-up, and diagnoses load balancers."""

import argparse
import dataclasses
import ipaddress
import json
import sys
from collections.abc import Sequence
from typing import Any

from oslo_config import cfg

from ovn_lb_provider.cmd import progress, startup, tree
from ovn_lb_provider.cmd.startup import say
from ovn_lb_provider.diagnose import inspection, survey
from ovn_lb_provider.diagnose.checks import runner
from ovn_lb_provider.diagnose.checks.outcome import Level
from ovn_lb_provider.errors import ProviderError, inert

PROGRAM = "octavia-ovn-status"

_EXIT = {Level.OK: 0, Level.SKIPPED: 0, Level.WARNING: 1, Level.FAILURE: 2}


def _commands(parsers: "argparse._SubParsersAction[Any]") -> None:
    """Define the subcommands ``check``, ``list`` and ``show``, and their arguments."""
    check = parsers.add_parser("check", help="Check the configuration and the services it names.")
    listing = parsers.add_parser(
        "list",
        help="List the load balancers that get no traffic, hold a setting without effect, or "
        "await a sync.",
    )
    show = parsers.add_parser("show", help="Show a load balancer as Octavia and OVN see it.")
    show.add_argument(
        "loadbalancer",
        metavar="NAME_ID_OR_ADDRESS",
        help="Its name or id, a VIP, or a floating IP.",
    )
    show.add_argument(
        "--from",
        dest="client",
        metavar="ADDRESS",
        type=ipaddress.ip_address,
        help="Say for each listener whether a client with this address is let in.",
    )
    for parser in check, listing, show:
        parser.add_argument("--format", choices=["text", "json"], default="text")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand, and return the exit code.

    The code is 0 if all is well, 1 on warnings, 2 on failures, and 130 after Ctrl-C.
    """
    try:
        flags: list[cfg.Opt] = [cfg.SubCommandOpt("command", title="commands", handler=_commands)]
        conf = startup.configure(PROGRAM, "Inspect the OVN provider.", flags, argv)
        return {"check": _check, "list": _list, "show": _show}[conf.command.name](conf)
    except ProviderError as error:
        say(f"{PROGRAM}: {error}", to=sys.stderr)
        return _EXIT[Level.FAILURE]
    except KeyboardInterrupt:
        return 130


def _check(conf: cfg.ConfigOpts) -> int:
    """Run all checks, print their outcomes, and return the exit code of the worst."""
    results = runner.run(conf)
    if conf.command.format == "json":
        say(
            json.dumps(
                {"checks": [{"name": name, **each._asdict()} for name, each in results.items()]},
                indent=2,
            )
        )
    else:
        for name, each in results.items():
            say(inert(f"{each.result:8} {name:12} {each.detail}"))
            if each.remedy:
                say(inert(f"{'':21} Remedy: {each.remedy}"))
    return max(_EXIT[each.result] for each in results.values())


def _list(conf: cfg.ConfigOpts) -> int:
    """Print the load balancers that need attention. Returns 1 if there are any, and otherwise 0."""
    try:
        entries, total = survey.run(conf, progress.Progress().show)
    finally:
        progress.clear()
    if conf.command.format == "json":
        listed = [dataclasses.asdict(each) for each in entries]
        say(json.dumps({"loadbalancers": listed, "total": total}, indent=2))
    else:
        for each in entries:
            say(inert(f"load balancer {each.id}{f' {each.name!r}' if each.name else ''}"))
            for mark, notes in [
                ("no traffic", each.no_traffic_because),
                ("without effect", each.without_effect),
                ("awaits a sync", each.awaiting_sync),
                ("not known", each.unavailable),
            ]:
                for note in notes:
                    say(inert(f"  {mark}: {note}"))
        say(f"{len(entries)} of {total} load balancers listed")
    return _EXIT[Level.WARNING if entries else Level.OK]


def _show(conf: cfg.ConfigOpts) -> int:
    """Print one load balancer as Octavia and OVN see it, and return the exit code.

    The code is 1 if the views disagree or a source could not be asked, and otherwise 0.
    """
    client = conf.command.client and str(conf.command.client)
    picture = inspection.inspect(conf, conf.command.loadbalancer, client)
    if conf.command.format == "json":
        shown = dataclasses.asdict(picture.loadbalancer)
        say(json.dumps({"loadbalancer": shown, "unavailable": picture.unavailable}, indent=2))
    else:
        say("\n".join(tree.lines(picture)))
    return _EXIT[Level.OK if picture.agrees and not picture.unavailable else Level.WARNING]


if __name__ == "__main__":
    sys.exit(main())
