"""Turn a subunit stream on stdin into counts, and one sorted line per test, fit for diff.

Tempest skips what a provider refuses, so one that refuses too much also passes: compare lists.
"""

import collections
import re
import sys
from typing import Any

import subunit
import testtools


def main() -> None:
    results: dict[str, tuple[str, str]] = {}

    def record(test: dict[str, Any]) -> None:
        if test["status"] == "exists":
            return
        name = re.sub(r"\[.*\]|octavia_tempest_plugin\.tests\.", "", test["id"])
        reason = test["details"].get("reason")
        note = f"  # {' '.join(reason.as_text().split())}" if reason else ""
        results[name] = test["status"], note

    collector = testtools.StreamToDict(record)
    collector.startTestRun()
    subunit.ByteStreamToStreamResult(sys.stdin.buffer, non_subunit_name="stdout").run(collector)
    collector.stopTestRun()

    counts = collections.Counter(status for status, _ in results.values())
    print("#", ", ".join(f"{count} {status}" for status, count in sorted(counts.items())))
    reasons = collections.Counter(note for status, note in results.values() if status == "skip")
    for note, count in reasons.most_common():
        print(f"# {count:4} skip{note}")
    for name, (status, note) in sorted(results.items()):
        print(f"{status:8}{name}{note}")


if __name__ == "__main__":
    main()
