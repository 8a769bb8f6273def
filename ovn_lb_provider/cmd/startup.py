"""What the commands share: Octavia's configuration, logging, output and exit codes."""

import argparse
import contextlib
import logging
import os
import sys
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path
from typing import TextIO

from oslo_config import cfg
from oslo_log import log

from ovn_lb_provider import options
from ovn_lb_provider.errors import ConfigError, ProviderError

FORMAT = cfg.StrOpt(
    "format", default="text", choices=["text", "json"], help="How to print the result."
)


def configure(
    program: str, description: str, flags: Sequence[cfg.Opt], argv: Sequence[str] | None
) -> cfg.ConfigOpts:
    """Exits with 2 on a bad flag."""
    conf = cfg.ConfigOpts()
    log.register_options(conf)
    conf.register_cli_opts(list(flags))
    options.register(conf)
    words = list(sys.argv[1:] if argv is None else argv)
    try:
        version = metadata.version("ovn-lb-provider")
        conf(words, project="octavia", prog=program, version=version, description=description)
    except UnicodeError as error:
        raise undecodable(_files(conf, words), error) from error
    except (SystemExit, BrokenPipeError) as stop:
        say("", end="")  # the text of --help may still be in the buffer
        raise SystemExit(2 if getattr(stop, "code", 0) else 0) from None
    except (cfg.Error, OSError) as error:
        raise ConfigError(str(error)) from error
    _set_up_logging(conf, program)
    return conf


def _files(conf: cfg.ConfigOpts, words: Sequence[str]) -> list[Path]:
    parser = argparse.ArgumentParser(add_help=False)
    for flag in ("--config-file", "--config-dir"):
        parser.add_argument(flag, action="append", nargs="?", const=os.devnull)
    given, _ = parser.parse_known_args(words)
    files = [Path(name).expanduser() for name in given.config_file or conf.default_config_files]
    for directory in given.config_dir or conf.default_config_dirs:
        files += sorted(Path(directory).expanduser().glob("*.conf"))
    return files


def undecodable(files: Iterable[Path], error: UnicodeError) -> ConfigError:
    """oslo.config does not say which file it was reading."""
    for file in files:
        try:
            with contextlib.suppress(OSError):
                file.read_text()
        except UnicodeDecodeError as found:
            line = found.object.count(b"\n", 0, found.start) + 1
            return ConfigError(f"{file}, line {line}: the text is not {found.encoding}")
    return ConfigError(f"a configuration file cannot be decoded: {error}")


def say(text: str, *, end: str = "\n", to: TextIO | None = None) -> None:
    """Print. A reader that has left, such as ``head``, stops neither a repair nor its exit code."""
    stream = to or sys.stdout
    try:
        print(text, end=end, file=stream, flush=True)
    except OSError as error:
        with open(os.devnull, "w") as null:  # or Python's last flush would fail again
            os.dup2(null.fileno(), stream.fileno())
        if not isinstance(error, BrokenPipeError) and stream is not sys.stderr:
            raise ProviderError(f"cannot write the result: {error.strerror}") from error


def _set_up_logging(conf: cfg.ConfigOpts, program: str) -> None:
    """Standard output is for the result. Without a log file, the log is shown only on request."""
    if (
        conf.log_file
        or conf.log_dir
        or conf.use_syslog
        or conf.use_journal
        or conf.log_config_append
    ):
        try:
            log.setup(conf, program, fix_eventlet=False)
        except OSError as error:
            raise ConfigError(f"cannot write the log: {error}") from error
    elif conf.debug:
        conf.set_override("use_stderr", True)
        log.setup(conf, program, fix_eventlet=False)
    else:
        logging.getLogger().handlers[:] = [logging.NullHandler()]
