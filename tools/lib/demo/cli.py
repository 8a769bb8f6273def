"""Start the sandbox with this checkout, and send real packets through a load balancer."""

import argparse

from tools.lib.demo import story
from tools.lib.sandbox import host, lifecycle, settings
from tools.lib.sandbox.shell import SandboxError, run_main, sh


def main() -> int:
    parser = argparse.ArgumentParser(prog="tools/demo", description=__doc__)
    parser.add_argument("--keep", action="store_true", help="leave the sandbox up, to try the CLI")
    keep = parser.parse_args().keep
    host.require_root()
    host.extend_path()
    settings.validate()
    if settings.INSIDE:
        try:
            story.tell(keep=keep)
        except AssertionError as error:
            raise SandboxError(f"{error}\nThe logs are in {settings.LOGS}") from None
        return 0
    lifecycle.up()
    try:
        again = [settings.TOOLS / "demo", *(["--keep"] if keep else [])]
        return sh(settings.TOOLS / "sandbox", "run", *again, check=False).returncode
    finally:
        if not keep:
            lifecycle.down()


if __name__ == "__main__":
    run_main("demo", main)
