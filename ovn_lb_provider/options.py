"""The options of ``octavia.conf``, and their checked values."""

import contextlib
import copy
import re
import ssl
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Any

from keystoneauth1 import loading
from octavia_lib.api.drivers import driver_lib
from oslo_config import cfg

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
_TLS_FILES = {"private_key": "private key", "certificate": "certificate", "ca_cert": "CA bundle"}


def _database_options(short: str, name: str, port: int) -> list[cfg.Opt]:
    return [
        cfg.ListOpt(
            f"ovn_{short}_connection",
            default=[f"tcp:127.0.0.1:{port}"],
            help=f"The servers of the OVN {name} database, separated by commas. Each is "
            "tcp:HOST:PORT, ssl:HOST:PORT or unix:FILE, with an IPv6 address in brackets.",
        ),
        *(
            cfg.StrOpt(
                f"ovn_{short}_{suffix}",
                default="",
                help=f"The PEM {what} for ssl: connections to the {name} database.",
            )
            for suffix, what in _TLS_FILES.items()
        ),
    ]


OVN: list[cfg.Opt] = [
    *_database_options("nb", "Northbound", 6641),
    *_database_options("sb", "Southbound", 6642),
    cfg.IntOpt(
        "ovsdb_connection_timeout",
        default=180,
        min=1,
        help="The longest wait, in seconds, for a TLS handshake, for a database's first dump and "
        "for a transaction. An operation also stops waiting at operation_timeout.",
    ),
    cfg.IntOpt(
        "ovsdb_retry_max_interval",
        default=180,
        min=1,
        help="An upper bound, in seconds, on the wait between attempts to fetch a database's "
        "schema. The attempts never end, and are never more than 4 seconds apart.",
    ),
    cfg.IntOpt(
        "ovsdb_probe_interval",
        default=60000,
        min=0,
        help="Milliseconds of silence after which a database connection is probed. "
        "0 disables probing, and 1 to 999 acts as 1000.",
    ),
    cfg.FloatOpt(
        "operation_timeout",
        default=50,
        min=1,
        help="Seconds for which an operation waits out an outage before it ends in ERROR. "
        "The agent takes over a load balancer that stays pending for 1.6 times as long, "
        "plus a hundredth of it for each member, "
        "so give every API worker and agent the same value.",
    ),
    cfg.FloatOpt(
        "request_timeout",
        default=8,
        min=0.1,
        help="Seconds that an API call waits for one answer from Neutron or the driver agent.",
    ),
    cfg.BoolOpt(
        "recovery",
        default=True,
        help="Whether the agent finishes operations that were left pending.",
    ),
    cfg.StrOpt(
        "audit",
        default="report",
        choices=[
            ("off", "Do not compare."),
            ("report", "Log each difference."),
            ("repair", "Log each difference and mend it."),
        ],
        help="What the agent does about differences between Octavia and OVN.",
    ),
    cfg.FloatOpt(
        "audit_interval",
        default=3600,
        min=1,
        help="Seconds between the starts of two audits.",
    ),
    *(
        cfg.IntOpt(
            name,
            default=default,
            min=1,
            help=f"The most {COUNTED[name]} that a load balancer may have. "
            "A call that would exceed it is refused.",
        )
        for name, default in asdict(Limits()).items()
    ),
    cfg.BoolOpt(
        "probe_other_projects",
        default=False,
        help="Let a health monitor probe a member whose port belongs to another project. Probes "
        "pass security groups, so a project can then learn which ports of its neighbours are open. "
        "Give every API worker and agent the same value.",
    ),
    cfg.StrOpt(
        "features",
        default="compatible",
        choices=[
            ("compatible", "All are off, as with ovn-octavia-provider."),
            ("full", "All are on."),
        ],
        help="The default of the options from accept_round_robin on, but for refuse_ineffective. "
        "A load balancer's flavor can overrule each of them.",
    ),
    cfg.BoolOpt(
        "detect_dead_hosts",
        default=True,
        help="Take the monitored members of a crashed compute host out of their pools. While there "
        "are monitored members, the agent raises nb_cfg regularly, and every chassis answers.",
    ),
    cfg.FloatOpt(
        "dead_host_timeout",
        default=75,
        min=1,
        help="Seconds for which a chassis may leave nb_cfg unanswered, as Neutron's "
        "agent_down_time. A crash is noticed within 1.5 times as long, unless ovn-northd is slow.",
    ),
    cfg.PortOpt(
        "metrics_port",
        default=0,
        help="The port on which the agent serves Prometheus metrics, or 0 for none. "
        "Needs the package's metrics extra.",
    ),
    cfg.StrOpt(
        "metrics_host",
        default="127.0.0.1",
        help="The address on which the agent serves metrics, without authentication.",
    ),
    *(
        cfg.BoolOpt(name, default=default or None, help=HELP[name])
        for name, default in asdict(Features()).items()
    ),
]

NEUTRON: list[cfg.Opt] = [
    cfg.StrOpt(
        old,
        help=f"The default of {new}.",
        deprecated_for_removal=True,
        deprecated_reason=f"Use {new}.",
        deprecated_since="Antelope",
    )
    for old, new in [
        ("endpoint", "endpoint_override"),
        ("endpoint_type", "valid_interfaces"),
        ("ca_certificates_file", "cafile"),
    ]
]

# Octavia's built-in defaults for a listener's time-outs, in milliseconds.
_TIMEOUTS = {
    "timeout_client_data": 50_000,
    "timeout_member_connect": 5_000,
    "timeout_member_data": 50_000,
}

_SOCKETS: list[cfg.Opt] = [
    cfg.StrOpt("status_socket_path", default=driver_lib.DEFAULT_STATUS_SOCKET),
    cfg.StrOpt("stats_socket_path", default=driver_lib.DEFAULT_STATS_SOCKET),
    cfg.StrOpt("get_socket_path", default=driver_lib.DEFAULT_GET_SOCKET),
]


def list_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """For oslo-config-generator."""
    return copy.deepcopy([("ovn", OVN), ("neutron", NEUTRON)])


def list_auth_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """For oslo-config-generator, where Octavia's own namespace is not at hand."""
    password = loading.get_auth_plugin_conf_options("password")
    return [(group, _keystoneauth() + password) for group in ("neutron", "service_auth")]


def _keystoneauth() -> list[cfg.Opt]:
    return [
        *loading.get_auth_common_conf_options(),
        *loading.get_session_conf_options(),
        *loading.get_adapter_conf_options(include_deprecated=False),
    ]


def register(conf: cfg.ConfigOpts) -> None:
    register_missing(conf, "ovn", OVN)
    register_missing(conf, "neutron", NEUTRON + _keystoneauth())
    register_missing(conf, "service_auth", _keystoneauth())
    register_missing(conf, "driver_agent", _SOCKETS)
    timeouts = [cfg.IntOpt(name, default=default) for name, default in _TIMEOUTS.items()]
    register_missing(conf, "haproxy_amphora", timeouts)


def register_missing(conf: cfg.ConfigOpts, group: str, options: Iterable[cfg.Opt]) -> None:
    """Octavia defines some of the same options in its own words; its definitions stand."""
    for option in options:
        with contextlib.suppress(cfg.DuplicateOptError):
            conf.register_opt(option, group=group)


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
        for name, default in _TIMEOUTS.items()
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
    paths = {suffix: value(conf, f"ovn_{short}_{suffix}") or "" for suffix in _TLS_FILES}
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
