"""What the commands share: Octavia's configuration, logging, output and exit codes."""

import contextlib
import os
import sys
from collections.abc import Sequence
from importlib import metadata
from typing import TextIO

from oslo_config import cfg
from oslo_log import log

from ovn_lb_provider import options
from ovn_lb_provider.errors import ConfigError, ProviderError

UNDECODABLE = "a configuration file is not UTF-8; `grep -naxv '.*' FILE` shows the line"
FORMAT = cfg.StrOpt(
    "format", default="text", choices=["text", "json"], help="How to print the result."
)


def configure(
    program: str,
    description: str,
    flags: Sequence[cfg.Opt],
    argv: Sequence[str] | None,
    *,
    is_service: bool = False,
) -> cfg.ConfigOpts:
    """Parse the command line and ``octavia.conf``, set up logging, and return the configuration.

    Exits with 2 on a bad flag, and with 0 after ``--help`` or ``--version``. Raises ``ConfigError``
    if a file cannot be read, or the log cannot be written. Without a log file, only a service logs.
    """
    conf = cfg.ConfigOpts()
    log.register_options(conf)
    conf.register_cli_opts(list(flags))
    options.register(conf)
    try:
        version = metadata.version("ovn-lb-provider")
        conf(argv, project="octavia", prog=program, version=version, description=description)
    except UnicodeError as error:
        raise ConfigError(UNDECODABLE) from error
    except (SystemExit, BrokenPipeError) as stop:
        say("", end="")  # the text of --help may still be in the buffer
        raise SystemExit(2 if getattr(stop, "code", 0) else 0) from None
    except (cfg.Error, OSError) as error:
        raise ConfigError(str(error)) from error
    # Without a log file, oslo.log writes to standard output, which is for the result.
    console = sys.stderr if conf.debug or is_service else open(os.devnull, "w")  # noqa: SIM115
    try:
        with contextlib.redirect_stdout(console):
            log.setup(conf, program, fix_eventlet=False)
    except OSError as error:
        raise ConfigError(f"cannot write the log: {error}") from error
    sys.excepthook = sys.__excepthook__  # oslo.log's would hide a crash from the terminal
    return conf


def say(text: str, *, end: str = "\n", to: TextIO | None = None) -> None:
    """Print the text at once, to standard output unless ``to`` is given.

    A closed pipe, as after ``| head``, is ignored, so that it neither stops a repair nor changes
    the exit code. Any other failure to write the result raises ``ProviderError``.
    """
    stream = to or sys.stdout
    try:
        print(text, end=end, file=stream, flush=True)
    except OSError as error:
        with open(os.devnull, "w") as null:  # or Python's last flush would fail again
            os.dup2(null.fileno(), stream.fileno())
        if not isinstance(error, BrokenPipeError) and stream is not sys.stderr:
            raise ProviderError(f"cannot write the result: {error.strerror}") from error
