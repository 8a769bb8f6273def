"""Running programs, waiting, and telling the user what is going on."""

import contextlib
import fcntl
import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

from tools.lib.polling import Poller


class SandboxError(Exception):
    """A failure that one message explains; it is shown without a traceback."""


def say(message: str) -> None:
    print(f"sandbox: {message}", file=sys.stderr, flush=True)


def sh(*command: object, check: bool = True, **options: Any) -> subprocess.CompletedProcess[Any]:
    return subprocess.run([str(word) for word in command], check=check, **options)


def output(*command: object) -> str:
    return str(sh(*command, stdout=subprocess.PIPE, text=True).stdout).strip()


def succeeds(script: str) -> bool:
    return sh("sh", "-c", script, check=False, capture_output=True).returncode == 0


def logged(log: Path, *command: object, **options: Any) -> None:
    """Run a noisy command, showing the end of its output only if it fails."""
    line = shlex.join(map(str, command))
    with log.open("a") as file:
        print("$", line, file=file, flush=True)
        start = file.tell()
        options.update(stdin=subprocess.DEVNULL, stdout=file, stderr=file)
        if sh(*command, check=False, **options).returncode == 0:
            return
    tail = "\n".join(log.read_bytes()[start:].decode(errors="replace").splitlines()[-20:])
    raise SandboxError(f"failed: {line}\n{tail}\n(the whole output is in {log})")


def wait_for(what: str, condition: Callable[[], object], timeout: float = 150) -> None:
    Poller(timeout, pause=0.2, error=SandboxError).until(condition, wanted=what)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def remove(*directories: Path) -> None:
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)


def run_main(program: str, main: Callable[[], int | None]) -> NoReturn:
    """Run a command's body, so that clean-up happens on signals and failures read well."""
    for number in signal.SIGTERM, signal.SIGHUP:
        signal.signal(number, lambda received, _frame: sys.exit(128 + received))
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # as after `| head`
        os._exit(128 + signal.SIGPIPE)
    except subprocess.CalledProcessError as error:
        sys.exit(f"{program}: failed: {shlex.join(error.cmd)}")
    except (SandboxError, OSError) as error:
        sys.exit(f"{program}: {error}")
