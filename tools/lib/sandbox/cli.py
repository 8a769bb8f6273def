"""A real OpenStack control plane and OVN data plane on one machine."""

import argparse
import json
import os
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from tools.lib.sandbox import boot, host, lifecycle, namespaces, services, settings, vms
from tools.lib.sandbox.shell import SandboxError, run_main

EPILOG = """\
variables:
  SANDBOX_HOME         venvs, caches and instances (default /var/tmp/ovn-lb-sandbox)
  SANDBOX_NAME         sandboxes of different names run side by side (default "default")
  SANDBOX_RELEASE      OpenStack 2024.1, 2025.1 or 2026.2 (default), read by install and up
  SANDBOX_API_WORKERS  Octavia API processes, read by up (default 1)
  SANDBOX_OVN          23.03 (default), 25.03 or 26.03, read by up
  SANDBOX_PRODUCTION   true for what `up --production` does, in any command that starts a sandbox
  SANDBOX_FEATURES     [ovn] features: compatible (default) or full, read by up
  SANDBOX_DEBUG        true for Octavia's debug log, read by up

$SANDBOX_HOME/instances/$SANDBOX_NAME holds log/ and etc/. To try a setting, edit the file
in etc/, then stop and start the service. All verbs but install, up and down also work
under `run`.
"""
OUTSIDE_ONLY = ("install", "up", "down", "_init")
EITHER_SIDE = ("provider",)


def up(provider: str, production: bool) -> None:
    if production and not settings.PRODUCTION:  # settings are read on import
        os.environ["SANDBOX_PRODUCTION"] = "true"
        run([*namespaces.CLI, *sys.argv[1:]])
    lifecycle.up(provider)


def vm(port_id: str, name: str | None, ports: str, host: str | None) -> None:
    name, addresses = vms.plug(port_id, name, ports, host)
    print(name, *addresses)


def ask(address: str, port: int, udp: bool, count: int, source: str | None) -> int:
    answers = vms.ask(address, port, protocol="udp" if udp else "tcp", count=count, source=source)
    print(json.dumps(answers))
    return int(any(name.startswith("!") for name in answers))


def run(command: list[str]) -> NoReturn:
    if not command:
        raise SandboxError("run needs a command, such as `run bash`")
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that
    try:
        os.execvp(command[0], command)
    except FileNotFoundError:
        raise SandboxError(f"{command[0]}: command not found") from None


def status() -> None:
    provider = (settings.VENV / "provider").read_text()
    print(
        f"sandbox {settings.NAME}: {settings.RELEASE}, provider {provider}, logs in {settings.LOGS}"
    )
    for name in services.defined():
        print(f"{name:24}{services.process_group(name) or 'stopped'}")


def parse() -> dict[str, Any]:
    parser = argparse.ArgumentParser(
        prog="tools/sandbox",
        description=__doc__,
        epilog=EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    verbs = parser.add_subparsers(required=True, dest="verb", metavar="VERB")

    def verb(name: str, function: Callable[..., int | None], text: str = "") -> Callable[..., Any]:
        sub = (
            verbs.add_parser(name, help=text, description=text) if text else verbs.add_parser(name)
        )
        sub.set_defaults(function=function)
        return sub.add_argument

    which = {
        "default": str(settings.CHECKOUT),
        "metavar": "PATH_OR_REQUIREMENT",
        "help": "default: this checkout",
    }
    verb("install", lifecycle.install, "install the Debian packages and OpenStack; up does too")
    add = verb("up", up, "start an empty cloud")
    add("--provider", **which)
    add(
        "--production",
        action="store_true",
        help="three chassis, distributed floating IPs, Raft, Galera and two Octavia hosts",
    )
    add = verb("provider", lifecycle.replace_provider, "reinstall the provider, keeping all data")
    add("requirement", nargs="?", **which)
    add = verb("vm", vm, "plug a VM into a Neutron port; service vm-NAME answers with its name")
    add("port_id")
    add("--name", help="default: the port's name")
    add("--ports", default=vms.PORTS, help="TCP and UDP ports to serve (default: %(default)s)")
    add("--host", help="hv1, hv2 or hv3, in the production sandbox")
    verb("unplug", vms.unplug, "remove a VM, leaving its Neutron port")("name")
    add = verb("ask", ask, "connect to an address and count who answers; exit 1 on any loss")
    add("address")
    add("port", type=int)
    add("--udp", action="store_true")
    add("--count", type=int, default=20)
    add("--from", dest="source", metavar="VM", help="default: the public network's gateway")
    add = verb("run", run, "run a command inside, with OS_CLOUD=admin")
    add("command", nargs=argparse.REMAINDER)
    verb("status", status, "list the services")
    each = {"dest": "names", "nargs": "+", "metavar": "SERVICE"}
    verb("start", lambda names: services.start(*names), "start services and wait for them")(**each)
    verb("stop", lambda names: services.stop(*names), "stop services with SIGTERM")(**each)
    verb("kill", lambda names: services.kill(*names), "stop services with SIGKILL")(**each)
    verb("down", lifecycle.down, "end every process and namespace; logs stay on disk")
    verb("_init", namespaces.init)
    verb("_boot", boot.boot)
    verb("_swap", boot.swap_provider)
    return vars(parser.parse_args())


def main() -> int | None:
    arguments = parse()
    verb = arguments.pop("verb")
    function: Callable[..., int | None] = arguments.pop("function")
    host.require_root()
    host.extend_path()
    settings.validate()
    if verb in OUTSIDE_ONLY:
        if settings.INSIDE:
            raise SandboxError(f"{verb} does not work from inside a sandbox")
    elif verb not in EITHER_SIDE:
        if not settings.INSIDE:
            run(namespaces.command(*sys.argv[1:]))
        namespaces.set_environment()
    return function(**arguments)


if __name__ == "__main__":
    run_main("sandbox", main)
