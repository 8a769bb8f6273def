"""The checked values of the options that ``options`` defines.

Each function raises ``ConfigError``, with the option's name, if a value cannot be used.
"""

import re
import ssl
from dataclasses import dataclass
from typing import Any

from oslo_config import cfg

from ovn_lb_provider import options
from ovn_lb_provider.errors import ConfigError
from ovn_lb_provider.model.cost import COUNTED, Limits
from ovn_lb_provider.model.features import HELP, Features

_REMOTE = re.compile(r"unix:.+|(tcp|ssl):\S+:(?P<port>\d+)")
# In any group: "timeout" is keystoneauth's.
_DURATIONS = {
    "ovsdb_connection_timeout",
    "ovsdb_retry_max_interval",
    "operation_timeout",
    "request_timeout",
    "audit_interval",
    "dead_host_timeout",
    "timeout",
}
_LONGEST = 10**9  # seconds; Python's waits overflow at nine times as much


@dataclass(frozen=True)
class Tls:
    private_key: str
    certificate: str
    ca_cert: str


@dataclass(frozen=True)
class Database:
    remotes: tuple[str, ...]
    tls: Tls | None
    timeout: float
    retry_max_interval: float
    probe_interval: int


@dataclass(frozen=True)
class Timing:
    """An operation stops working, then stops reporting, and only then is taken over."""

    request: float
    work: float

    @property
    def report(self) -> float:
        return self.work * 1.2

    @property
    def takeover(self) -> float:
        return self.work * 1.6

    @property
    def per_member(self) -> float:
        """How much later the takeover is for each member."""
        return self.work / 100

    @property
    def look(self) -> float:
        """For the agent's own work on one load balancer, which holds up its health meanwhile."""
        return self.request * 2

    @property
    def poll(self) -> float:
        return self.work / 10


def value(conf: cfg.ConfigOpts, name: str, group: str = "ovn") -> Any:
    try:
        found = conf[group][name]
    except cfg.NoSuchOptError as error:
        if name not in conf[group]:
            raise ConfigError(f"[{group}] {name}: no such option") from error
        # The library's message would quote part of the value, which may be a password.
        raise ConfigError(f"[{group}] {name}: a $ in it names no option; write $$") from None
    except (cfg.Error, ValueError) as error:
        reason = str(error).rpartition("is not valid: ")[2]
        raise ConfigError(f"[{group}] {name}: {reason}") from error
    # oslo.config's bounds let nan and an empty value through.
    optional = name == "timeout" and found is None
    if name in _DURATIONS and not optional and not 0 < (found or 0) <= _LONGEST:
        shown = "an empty value" if found is None else found
        raise ConfigError(f"[{group}] {name}: {shown} is not above 0 and at most {_LONGEST}")
    if name in COUNTED and found is None:
        raise ConfigError(f"[{group}] {name}: an empty value is not a number")
    return found


def timing(conf: cfg.ConfigOpts) -> Timing:
    return Timing(request=value(conf, "request_timeout"), work=value(conf, "operation_timeout"))


def limits(conf: cfg.ConfigOpts) -> Limits:
    return Limits(**{name: value(conf, name) for name in COUNTED})


def features(conf: cfg.ConfigOpts) -> Features:
    return Features(**{name: is_on(conf, name) for name in HELP})


def is_on(conf: cfg.ConfigOpts, feature: str) -> bool:
    """An option that is not set and has no default follows ``features``."""
    full, explicit = value(conf, "features") == "full", value(conf, feature)
    return bool(full if explicit is None else explicit)


def listener_timeouts(conf: cfg.ConfigOpts) -> dict[str, int]:
    """The lower of Octavia's built-in and its configured default, which clients send unasked."""
    return {
        name: min(default, value(conf, name, "haproxy_amphora") or default)
        for name, default in options.LISTENER_TIMEOUTS.items()
    }


def database(conf: cfg.ConfigOpts, short: str) -> Database:
    """How to reach "nb" or "sb". Only mistakes that waiting cannot cure are refused."""
    name = f"ovn_{short}_connection"
    remotes = tuple(filter(None, (remote.strip() for remote in value(conf, name))))
    for remote in remotes or ("",):
        match = _REMOTE.fullmatch(remote)
        if not match or not 0 < int(match["port"] or 1) < 65536:
            raise ConfigError(
                f"[ovn] {name} = {remote!r} is not tcp:HOST:PORT, ssl:HOST:PORT or unix:FILE"
            )
    return Database(
        remotes=remotes,
        tls=_tls(conf, short) if any(remote.startswith("ssl:") for remote in remotes) else None,
        timeout=value(conf, "ovsdb_connection_timeout"),
        retry_max_interval=value(conf, "ovsdb_retry_max_interval"),
        probe_interval=value(conf, "ovsdb_probe_interval"),
    )


def _tls(conf: cfg.ConfigOpts, short: str) -> Tls:
    paths = {suffix: value(conf, f"ovn_{short}_{suffix}") or "" for suffix in options.TLS_FILES}
    tls = Tls(**paths)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    suspects: list[str] = []
    try:
        for suffix, path in paths.items():
            suspects = [suffix]
            open(path, "rb").close()
        suspects = ["ca_cert"]
        context.load_verify_locations(tls.ca_cert)
        suspects = ["certificate", "private_key"]
        context.load_cert_chain(tls.certificate, tls.private_key, password="")
    except OSError as error:
        named = " with ".join(f"ovn_{short}_{suffix} = {paths[suffix]!r}" for suffix in suspects)
        raise ConfigError(
            f"[ovn] {named} cannot be used for an ssl: remote: {error.strerror or error}"
        ) from error
    return tls
