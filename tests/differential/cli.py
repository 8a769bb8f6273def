"""Make the same random calls through this checkout and ovn-octavia-provider, and compare."""

import argparse

from tests.differential import compare, fields, sequences, states, transcripts
from tests.differential.sequences import Sequence
from tools.lib.arguments import positive, seeds
from tools.lib.sandbox import settings
from tools.lib.sandbox.octavia_hosts import OURS, REFERENCE, REQUIREMENTS
from tools.lib.sandbox.providers import inside, install, sandbox
from tools.lib.sandbox.releases import NEWEST
from tools.lib.sandbox.shell import SandboxError, say

# The short run. Between them, these seeds have IPv4 and IPv6, three protocols, a monitor, a batch
# and a refusal, and none of the steps after which the recorder must wait for the reference.
SHORT_SEEDS, SHORT_STEPS = (11, 35), 8
EPILOG = f"""\
verbs:
  run      record this checkout, and the reference where it has no transcript; then compare
  record   record only the provider named by --provider, where it has no transcript
  compare  compare the transcripts that exist; needs no sandbox
  show     print the steps, and what each changed for --provider
  states   rewrite the unit tests' recorded states from the reference's transcripts

The reference is ovn-octavia-provider.  Recording needs OpenStack {NEWEST.name}.
Transcripts are kept in {transcripts.DIRECTORY}.
`tools/test e2e` ends with --seeds {",".join(map(str, SHORT_SEEDS))} --steps {SHORT_STEPS}.
"""
VERBS = ("run", "record", "compare", "show", "states")
_RECORD = "tests.differential.record"


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="tools/test differential --",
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
    add("--again", action="store_true", help="record even where there is a transcript")
    add("--keep", action="store_true", help="leave the sandbox up; use it if --keep left it so")
    return parser.parse_args(words)


def record(options: argparse.Namespace, chosen: list[Sequence]) -> None:
    running = options.verb == "run"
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


def short_run() -> int:
    """Make a short run in the sandbox that is up, which can carry no packets afterwards."""
    options = parse(["--seeds", ",".join(map(str, SHORT_SEEDS)), "--steps", str(SHORT_STEPS)])
    chosen = [sequences.generate(seed, options.steps) for seed in options.seeds]
    install(REQUIREMENTS)
    record(options, chosen)
    return judge(chosen)


def main(words: list[str]) -> int:
    options = parse(words)
    chosen = [sequences.generate(seed, options.steps) for seed in options.seeds]
    match options.verb:
        case "run" | "record":
            if NEWEST.name != settings.RELEASE:
                raise SandboxError(f"the listed differences are from {NEWEST.name}'s provider")
            with sandbox(REQUIREMENTS, keep=options.keep):
                record(options, chosen)
        case "show":
            for sequence in chosen:
                show(options.provider, sequence)
        case "states":
            if not all(transcripts.load(REFERENCE, each) for each in chosen):
                raise SandboxError("record the reference first: tools/test differential -- record")
            say(f"wrote {states.write(chosen)} states to {states.FILE}")
    return judge(chosen) if options.verb in ("run", "compare") else 0
