"""The checked values of the options that ``options`` defines.

* takeover: the agent finishes an operation that has been pending for too long.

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
# The options, in any group, that are a number of seconds. "timeout" is keystoneauth's.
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
    """How to connect to one OVN database."""

    remotes: tuple[str, ...]
    tls: Tls | None  # None: no remote uses ssl:
    timeout: float
    retry_max_interval: float
    probe_interval: int  # milliseconds


@dataclass(frozen=True)
class Timing:
    """The provider's time limits, in seconds.

    An operation stops working after ``work``, and stops reporting after ``report``. Only after
    ``takeover`` does the agent finish it, so the API worker and the agent never compete.
    """

    request: float  # [ovn] request_timeout: for one request to another service
    work: float  # [ovn] operation_timeout

    @property
    def report(self) -> float:
        """The age at which an operation stops trying to report its statuses."""
        return self.work * 1.2

    @property
    def takeover(self) -> float:
        """How long a load balancer may stay pending, unchanged, before the agent takes over."""
        return self.work * 1.6

    @property
    def per_member(self) -> float:
        """How much longer the agent waits before a takeover, for each member."""
        return self.work / 100

    @property
    def agent_work(self) -> float:
        """The limit for one reconcile or repair of a load balancer by the agent.

        It is short, because the load balancer's health is not updated meanwhile.
        """
        return self.request * 2

    @property
    def poll(self) -> float:
        """The interval of the agent's most frequent polls. Slower polls use multiples of it."""
        return self.work / 10


def value(conf: cfg.ConfigOpts, name: str, group: str = "ovn") -> Any:
    """Return an option's value, or raise ``ConfigError`` if the value cannot be used."""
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
    if name in (*COUNTED, "drain_timeout", "max_project_probe_rate") and found is None:
        raise ConfigError(f"[{group}] {name}: an empty value is not a number")
    return found


def timing(conf: cfg.ConfigOpts) -> Timing:
    return Timing(request=value(conf, "request_timeout"), work=value(conf, "operation_timeout"))


def limits(conf: cfg.ConfigOpts) -> Limits:
    return Limits(**{name: value(conf, name) for name in COUNTED})


def features(conf: cfg.ConfigOpts) -> Features:
    return Features(**{name: is_on(conf, name) for name in HELP})


def is_on(conf: cfg.ConfigOpts, feature: str) -> bool:
    """Whether the boolean ``[ovn]`` option of this name is on.

    An option that is not set and has no default is on if ``[ovn] features`` is "full".
    """
    full, explicit = value(conf, "features") == "full", value(conf, feature)
    return bool(full if explicit is None else explicit)


def listener_timeouts(conf: cfg.ConfigOpts) -> dict[str, int]:
    """Return the shortest value that is accepted for each listener time-out, in milliseconds.

    That is the lower of Octavia's built-in default and its configured one, because either can
    arrive in a request although the user has asked for no time-out.
    """
    return {
        name: min(default, value(conf, name, "haproxy_amphora") or default)
        for name, default in options.LISTENER_TIMEOUTS.items()
    }


def database(conf: cfg.ConfigOpts, short: str) -> Database:
    """Return the settings for connecting to the database "nb" or "sb".

    Raises ``ConfigError`` for a malformed remote or unusable TLS files. It does not test that a
    server answers, since waiting may cure that.
    """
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
    """Return the database's TLS files, after loading them to prove that they can be used."""
    paths = {suffix: value(conf, f"ovn_{short}_{suffix}") or "" for suffix in options.TLS_FILES}
    tls = Tls(**paths)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    to_blame: list[str] = []  # the options that the current step reads
    try:
        for suffix, path in paths.items():
            to_blame = [suffix]
            open(path, "rb").close()
        to_blame = ["ca_cert"]
        context.load_verify_locations(tls.ca_cert)
        to_blame = ["certificate", "private_key"]
        context.load_cert_chain(tls.certificate, tls.private_key, password="")
    except OSError as error:
        named = " with ".join(f"ovn_{short}_{suffix} = {paths[suffix]!r}" for suffix in to_blame)
        raise ConfigError(
            f"[ovn] {named} cannot be used for an ssl: remote: {error.strerror or error}"
        ) from error
    return tls
