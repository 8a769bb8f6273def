"""``octavia-ovn-db-sync-util``: make OVN's load balancers match Octavia's.

A *finding* is the result for one load balancer. An *orphan* is rows or a Neutron port that the
provider made, and that no load balancer owns.
"""

import contextlib
import enum
import json
import sys
from collections.abc import Sequence

from oslo_config import cfg

from ovn_lb_provider.cmd import progress, startup
from ovn_lb_provider.cmd.startup import say
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.errors import ProviderError, inert
from ovn_lb_provider.repair import sync
from ovn_lb_provider.repair.findings import Finding, Result, tally

PROGRAM = "octavia-ovn-db-sync-util"

_FLAGS: list[cfg.Opt] = [
    cfg.BoolOpt("dry-run", default=False, help="Print each difference and change nothing."),
    cfg.MultiStrOpt("loadbalancer", default=[], metavar="ID", help="Only this one. Repeatable."),
    # oslo.config reserves the name "project", but takes it as an alias.
    cfg.StrOpt("project-id", deprecated_name="project", metavar="ID", help="Only this project's."),
    cfg.BoolOpt("delete-orphans", default=False, help="Delete rows and ports that nothing owns."),
    cfg.BoolOpt(
        "restore-failed",
        default=False,
        help="Also put back objects in ERROR that are missing from OVN, although their owner may "
        "have tried to delete them. Needs --loadbalancer.",
    ),
    cfg.BoolOpt(
        "stop-foreign-probes",
        default=False,
        help="Stop probing members whose port is another project's. They then get no traffic.",
    ),
    cfg.BoolOpt(
        "for-reference",
        default=False,
        help="Rewrite the rows as ovn-octavia-provider needs them, and name what it will not keep "
        "up. They stay so until the next sync without this flag.",
    ),
    startup.FORMAT,
]


class Exit(enum.IntEnum):
    RIGHT = 0  # every load balancer was right, repaired or skipped
    FAILED = 1
    USAGE = 2
    DIFFERENT = 3  # a dry run found something that a real run would change
    INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run the sync that the flags describe, print its result, and return an ``Exit`` code."""
    try:
        conf = startup.configure(
            PROGRAM, "Make OVN's load balancers match Octavia's.", _FLAGS, argv
        )
        if conf.restore_failed and not conf.loadbalancer:
            _print_error("--restore-failed needs --loadbalancer")
            return Exit.USAGE
        scope = sync.Scope(
            ids=conf.loadbalancer,
            filters={"project_id": conf.project_id} if conf.project_id else {},
            dry_run=conf.dry_run,
            delete_orphans=conf.delete_orphans,
            restore_failed=conf.restore_failed,
            stop_foreign_probes=conf.stop_foreign_probes,
            for_reference=conf.for_reference,
        )
        with contextlib.closing(Engine(conf).start()) as engine:
            summary = _run(
                sync.Sync(engine, scope), at_once=conf.format == "text" and not conf.dry_run
            )
        (_print_text if conf.format == "text" else _print_json)(summary, scope)
    except ProviderError as error:
        _print_error(str(error))
        return Exit.FAILED
    except KeyboardInterrupt:
        _print_error("interrupted; it is safe to run again")
        return Exit.INTERRUPTED
    for message in summary.errors:
        _print_error(message)
    if summary.failed:
        return Exit.FAILED
    would_delete = scope.dry_run and scope.delete_orphans and summary.orphans
    return Exit.DIFFERENT if summary.counts[Result.DIFFERENT] or would_delete else Exit.RIGHT


def _run(job: sync.Sync, *, at_once: bool) -> sync.Summary:
    """Run the sync while showing its progress and logging its findings, and return its summary.

    With ``at_once``, each finding is also printed as it comes. Otherwise the caller prints them
    later, sorted.
    """
    meter = progress.Progress()

    def show(finding: Finding, total: int) -> None:
        finding.log()
        if at_once:
            progress.clear()
            _print_finding(finding)
        meter.show(len(job.summary.findings), total)

    job.on_finding = show
    job.on_wait = lambda seconds: _print_error(
        f"waiting {seconds:.0f} s, in case an orphan is still being created"
    )
    try:
        return job.run()
    finally:
        progress.clear()


def _print_finding(finding: Finding) -> None:
    """Print a load balancer's result and its differences, or nothing if it was right."""
    if finding.result is not Result.RIGHT:
        moves = ", and repairing that moves traffic" if _would_move(finding) else ""
        reason = f": {finding.reason}" if finding.reason else ""
        lines = [f"load balancer {finding.id}: {finding.result}{moves}{reason}"]
        lines += [f"  {difference}" for difference in finding.differences]
        say("\n".join(map(inert, lines)))


def _would_move(finding: Finding) -> bool:
    """Whether a dry run found differences whose repair would send some traffic elsewhere."""
    return finding.result is Result.DIFFERENT and finding.moves_traffic


def _in_order(summary: sync.Summary) -> list[Finding]:
    """Return the findings sorted by id, but first those whose repair would move traffic."""
    return sorted(summary.findings, key=lambda each: (not _would_move(each), each.id))


def _print_text(summary: sync.Summary, scope: sync.Scope) -> None:
    """Print the notes on each load balancer, the orphans, and the counts of the results.

    A dry run's findings are printed first. A real run has printed its findings as they came.
    """
    for each in _in_order(summary) if scope.dry_run else ():
        _print_finding(each)
    for each in _in_order(summary):
        if each.needs and scope.dry_run and not scope.for_reference:
            needs = inert(", ".join(each.needs))
            say(f"beyond ovn-octavia-provider: load balancer {each.id} uses {needs}")
        for text in each.cannot_go_back:
            say(inert(f"cannot go back: load balancer {each.id}: {text}"))
        for text in each.held_back:
            say(inert(f"load balancer {each.id}: {text}"))
        if each.left_out:
            objects = inert(", ".join(each.left_out))
            say(f"not put back, since a deletion may have failed: {objects} of {inert(each.id)}")
    for orphan, fate in summary.orphans.items():
        say(inert(f"orphan: {orphan}{'' if fate == 'listed' else f': {fate}'}"))
    if summary.orphans and not scope.delete_orphans:
        say("Run with --delete-orphans to delete the orphans.")
    impossible = Result.REPAIRED if scope.dry_run else Result.DIFFERENT
    say(tally({each: n for each, n in summary.counts.items() if each is not impossible}))


def _print_json(summary: sync.Summary, scope: sync.Scope) -> None:
    document = {
        "dry_run": scope.dry_run,
        "loadbalancers": [
            {
                "id": f.id,
                "result": f.result,
                "differences": f.differences,
                "reason": f.reason,
                "moves_traffic": f.moves_traffic,
            }
            for f in _in_order(summary)
        ],
        "orphans": [
            {"kind": o.sort, "id": o.id, "loadbalancer_id": o.balancer_id, "result": fate}
            for o, fate in summary.orphans.items()
        ],
        "beyond_reference": {f.id: f.needs for f in summary.findings if f.needs},
        "left_out": {f.id: f.left_out for f in summary.findings if f.left_out},
        "held_back": {f.id: f.held_back for f in summary.findings if f.held_back},
        "cannot_go_back": {f.id: f.cannot_go_back for f in summary.findings if f.cannot_go_back},
        "errors": summary.errors,
        "counts": summary.counts,
    }
    say(json.dumps(document, indent=2))


def _print_error(message: str) -> None:
    progress.clear()
    say(f"{PROGRAM}: {inert(message)}", to=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
