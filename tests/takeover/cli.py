"""Swap ovn-octavia-provider and this checkout under traffic, in the sandbox."""

import argparse

from tools.lib.sandbox.octavia_hosts import REQUIREMENTS
from tools.lib.sandbox.providers import inside, sandbox

EPILOG = """\
runs:
  swap      take over, hand back, and then run both side by side (the default)
  parked    the same while dead members are parked: kept out of their listener's backends
  ignored   take over weights and flags that ovn-octavia-provider ignores, apply them, and go back
  roll      swap while members start and drain; then measure a roll through ovn-octavia-provider
  filtered  try to open a listener with allowed_cidrs through ovn-octavia-provider

swap and parked start from the ovn-octavia-provider of SANDBOX_RELEASE.
"""


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="tools/test takeover --",
        description=__doc__,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("run", nargs="?", default="swap", choices=["swap", "parked", "ignored", "roll", "filtered"])
    add("--keep", action="store_true", help="leave the sandbox up; use it if --keep left it so")
    options = parser.parse_args(words)
    with sandbox(REQUIREMENTS, keep=options.keep):
        return inside(f"tests.takeover.{options.run}")
