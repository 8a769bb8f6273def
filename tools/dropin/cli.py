"""Compare this checkout with ovn-octavia-provider, in the sandbox."""

import argparse
from pathlib import Path

from tools.cloud import settings
from tools.cloud.releases import NEWEST
from tools.cloud.shell import SandboxError, run_main, say
from tools.dropin import compare, fields, manual, sequences, states, transcripts
from tools.dropin.hosts import OURS, REFERENCE, REQUIREMENTS
from tools.dropin.outside import inside, positive, sandbox
from tools.dropin.sequences import Sequence

EPILOG = f"""\
verbs:
  run       record this checkout, and the reference where it has no transcript; then compare
  record    record only the provider named by --provider, where it has no transcript
  compare   compare the transcripts that exist; needs no sandbox
  show      print the steps, and what each changed for --provider
  takeover  swap providers under traffic: over, back, and side by side
  parked    the same while members are parked; also with an earlier release, by --against
  ignored   take over weights and flags that the reference ignores, apply them, and go back
  states    rewrite the unit tests' recorded states from the reference's transcripts
  manual    rewrite the tables of doc/differences.rst

takeover and parked start from the provider of SANDBOX_RELEASE;
the other verbs need {NEWEST.name}.
Transcripts are kept in {transcripts.DIRECTORY}.
"""
VERBS = ("run", "record", "compare", "show", "takeover", "parked", "ignored", "states", "manual")
_RECORD = "tools.dropin.record"


def seeds(text: str) -> list[int]:
    ranges = [[int(end) for end in part.split("-", 1)] for part in text.split(",")]
    if any(each[0] > each[-1] for each in ranges):
        raise ValueError(text)
    return list(dict.fromkeys(seed for each in ranges for seed in range(each[0], each[-1] + 1)))


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/differential",
        description=__doc__,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("verb", nargs="?", choices=VERBS, default="run", metavar="VERB", help="default: run")
    add("--seeds", type=seeds, default="1-50", help="one for each sequence (default: %(default)s)")
    add("--steps", type=positive, default=30, help="of each sequence (default: %(default)s)")
    add("--lanes", type=positive, default=8, help="sequences at a time (default: %(default)s)")
    add("--provider", choices=(REFERENCE, OURS), default=REFERENCE, help="for record and show")
    add("--against", type=Path, metavar="PATH", help="for parked: a checkout, not the reference")
    add("--again", action="store_true", help="record even where there is a transcript")
    add("--keep", action="store_true", help="leave the sandbox up; use it if --keep left it so")
    return parser.parse_args()


def record(options: argparse.Namespace, chosen: list[Sequence]) -> None:
    if NEWEST.name != settings.RELEASE:
        raise SandboxError(f"the listed differences are those from {NEWEST.name}'s provider")
    running = options.verb == "run"
    with sandbox(REQUIREMENTS, keep=options.keep):
        for provider in (REFERENCE, OURS) if running else (options.provider,):
            for sequence in chosen if options.again or (running and provider == OURS) else ():
                transcripts.path(provider, sequence).unlink(missing_ok=True)
            missing = [each.seed for each in chosen if not transcripts.load(provider, each)]
            if missing and inside(_RECORD, provider, options.lanes, options.steps, *missing):
                raise SandboxError(f"recording failed; the logs are in {settings.LOGS}")


def judge(chosen: list[Sequence]) -> int:
    tally = compare.Tally()
    for each in chosen:
        tally.add(each, transcripts.load(REFERENCE, each), transcripts.load(OURS, each))
    print(*tally.findings, tally.summary(), sep="\n")
    return int(not tally.passed)


def show(provider: str, sequence: Sequence) -> None:
    records = transcripts.load(provider, sequence)
    old: fields.Fields = {}
    for number, step in enumerate(sequence.steps, 1):
        print(f"{sequence.seed}.{number} {step}", *([f"({step.hazard})"] if step.hazard else []))
        new = fields.of(records[number - 1]) if records else {}
        for name in sorted({*old, *new}):
            if old.get(name) != new.get(name):
                print(f"    {name}: {new.get(name, '(gone)')}")
        old = new


def main() -> int:
    options = parse()
    chosen = [sequences.generate(seed, options.steps) for seed in options.seeds]
    match options.verb:
        case "run" | "record":
            record(options, chosen)
        case "takeover":
            with sandbox(REQUIREMENTS, keep=options.keep):
                return inside("tools.dropin.takeover.story")
        case "ignored":
            with sandbox(REQUIREMENTS, keep=options.keep):
                return inside("tools.dropin.takeover.ignored")
        case "parked":
            older = {"earlier": str(options.against.resolve())} if options.against else {}
            with sandbox(REQUIREMENTS | older, keep=options.keep):
                return inside("tools.dropin.takeover.parked", next(iter(older), REFERENCE))
        case "show":
            for sequence in chosen:
                show(options.provider, sequence)
        case "states":
            if not all(transcripts.load(REFERENCE, each) for each in chosen):
                raise SandboxError("record the reference first: tools/differential record")
            say(f"wrote {states.write(chosen)} states to {states.FILE}")
        case "manual":
            manual.PAGE.write_text(manual.updated(manual.PAGE.read_text()))
    return judge(chosen) if options.verb in ("run", "compare") else 0


if __name__ == "__main__":
    run_main("differential", main)
