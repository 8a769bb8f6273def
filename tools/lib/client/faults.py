"""Trouble on purpose. Each context manager puts things right when it ends."""

import configparser
import contextlib
import subprocess
from collections.abc import Iterator

from tools.lib.client import ovsdb
from tools.lib.client.waiting import until
from tools.lib.sandbox import chassis, databases
from tools.lib.sandbox.services import kill, start, stop
from tools.lib.sandbox.settings import COMMIT_DELAY, ETC, RUN
from tools.lib.sandbox.shell import SandboxError, output

__all__ = [
    "AGENT",
    "API",
    "NB",
    "SB",
    "configured",
    "crashed",
    "failing_commits",
    "host_removed",
    "kill",
    "lsp_down_ignored",
    "not_answering",
    "slow_commits",
    "slow_reports",
    "sql",
    "stalled_deletions",
    "start",
    "stop",
    "stopped",
    "undeletable_ports",
]

API = "octavia-api"
AGENT = "octavia-driver-agent"
NB = "ovn-nb"
SB = "ovn-sb"

_COMMIT_FAILS = RUN / "commit-fails"  # read by octavia_wsgi.py
_REPORT_DELAY = RUN / "report-delay"  # likewise
_MARIADB = ("mariadb", databases.OPTIONS, "--skip-column-names")


@contextlib.contextmanager
def stopped(*names: str) -> Iterator[None]:
    stop(*names)
    try:
        yield
    finally:
        start(*names)


@contextlib.contextmanager
def slow_commits(seconds: float) -> Iterator[None]:
    """Make octavia-api wait before each commit, long after it has called the provider."""
    COMMIT_DELAY.write_text(str(seconds))
    try:
        yield
    finally:
        COMMIT_DELAY.unlink()


@contextlib.contextmanager
def slow_reports(seconds: float) -> Iterator[None]:
    """Make the provider in octavia-api wait before each report."""
    _REPORT_DELAY.write_text(str(seconds))
    try:
        yield
    finally:
        _REPORT_DELAY.unlink()


@contextlib.contextmanager
def crashed(*names: str) -> Iterator[None]:
    kill(*names)
    try:
        yield
    finally:
        start(*names)


@contextlib.contextmanager
def host_removed(host: str) -> Iterator[None]:
    """Shut a compute host down in good order, which deletes its chassis."""
    output(*chassis.on(host), "ovn-appctl", "-t", "ovn-controller", "exit")
    until(lambda: ovsdb.sb.rows("Chassis", name=host), lambda rows: not rows, f"{host} to leave")
    with crashed(host):
        yield


@contextlib.contextmanager
def not_answering(*hosts: str) -> Iterator[None]:
    """Have these hosts go on forwarding, but no longer follow the Southbound database."""

    def tell(command: str) -> None:
        for host in hosts:
            output(*chassis.on(host), "ovn-appctl", "-t", "ovn-controller", command)

    tell("debug/pause")
    try:
        yield
    finally:
        tell("debug/resume")


@contextlib.contextmanager
def failing_commits() -> Iterator[None]:
    """Make octavia-api roll back each call, after the provider has accepted it."""
    _COMMIT_FAILS.touch()
    try:
        yield
    finally:
        _COMMIT_FAILS.unlink()


@contextlib.contextmanager
def lsp_down_ignored() -> Iterator[None]:
    """Set what Neutron's option ``ignore_lsp_down`` sets."""
    command = ("ovn-nbctl", "--wait=hv", "set", "NB_Global", ".")
    output(*command, "options:ignore_lsp_down=true")
    try:
        yield
    finally:
        output(*command, "options:ignore_lsp_down=false")


def sql(statements: str) -> str:
    """Change the services' databases behind their backs."""
    return output(*_MARIADB, "--execute", statements)


@contextlib.contextmanager
def undeletable_ports() -> Iterator[None]:
    """Make Neutron answer 500 to the deletion of a provider's port, and to nothing else."""
    sql(
        "DELIMITER //\n"
        "CREATE TRIGGER neutron.undeletable BEFORE DELETE ON neutron.ports FOR EACH ROW "
        "IF OLD.name LIKE 'ovn-lb-%' THEN SIGNAL SQLSTATE '45000'; END IF //"
    )
    try:
        yield
    finally:
        sql("DROP TRIGGER neutron.undeletable")


@contextlib.contextmanager
def stalled_deletions(project_id: str) -> Iterator[None]:
    """Hold a project's quota, which Octavia needs to store any DELETED of that project."""
    command = [*_MARIADB, "--unbuffered"]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as client:
        lock = f"SELECT COUNT(*) FROM octavia.quotas WHERE project_id = '{project_id}' FOR UPDATE"
        print(f"BEGIN; {lock};", file=client.stdin, flush=True)
        if client.stdout.readline().strip() != "1":
            raise SandboxError(f"could not lock the quota of project {project_id}")
        yield


@contextlib.contextmanager
def configured(service: str, section: str, **options: object) -> Iterator[None]:
    """Run one of Octavia's services, and no other, with more options in octavia.conf."""
    file = ETC / "octavia.conf"
    original = file.read_text()
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_string(original)
    parser.read_dict({section: {name: str(value) for name, value in options.items()}})
    try:
        with stopped(service), file.open("w") as changed:
            parser.write(changed)
    finally:
        file.write_text(original)  # at once, lest a service started meanwhile keeps the options
    try:
        yield
    finally:
        stop(service)
        start(service)
