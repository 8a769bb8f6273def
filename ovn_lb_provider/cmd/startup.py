"""What the commands share: Octavia's configuration, logging, and exit codes for mistakes."""

import logging
import sys
from collections.abc import Sequence

from oslo_config import cfg
from oslo_log import log

from ovn_lb_provider import options
from ovn_lb_provider.errors import ConfigError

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
    try:
        conf(
            list(sys.argv[1:] if argv is None else argv),
            project="octavia",
            prog=program,
            description=description,
        )
    except (cfg.Error, UnicodeError) as error:
        raise ConfigError(str(error)) from error
    except SystemExit as stop:
        raise SystemExit(2 if stop.code else 0) from None
    _set_up_logging(conf, program)
    return conf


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
