"""The options of ``octavia.conf``. ``settings`` reads and checks their values."""

import contextlib
import copy
from collections.abc import Iterable
from dataclasses import asdict

from keystoneauth1 import loading
from octavia_lib.api.drivers import driver_lib
from oslo_config import cfg

from ovn_lb_provider.model.cost import COUNTED, Limits
from ovn_lb_provider.model.features import HELP, Features

TLS_FILES = {"private_key": "private key", "certificate": "certificate", "ca_cert": "CA bundle"}


def _database_options(short: str, name: str, port: int) -> list[cfg.Opt]:
    """Return one OVN database's connection and TLS options. ``short`` is "nb" or "sb"."""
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
            for suffix, what in TLS_FILES.items()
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
    cfg.IntOpt(
        "drain_timeout",
        default=300,
        min=0,
        max=86400,
        help="Seconds for which a member that is disabled or deleted may finish its open TCP and "
        "SCTP connections. Give every API worker and agent the same value.",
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
            ("repair", "Log each difference and repair it."),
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
    cfg.IntOpt(
        "max_project_probe_rate",
        default=200,
        min=1,
        help="The most probes per second that one project's HTTP, HTTPS, TLS-HELLO and PING "
        "monitors may ask of a prober. An HTTPS probe counts as 10, and a delay as at most 10 "
        "seconds. Give every API worker and prober the same value.",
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
LISTENER_TIMEOUTS = {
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
    """Return copies of the provider's options by group, for oslo-config-generator."""
    return copy.deepcopy([("ovn", OVN), ("neutron", NEUTRON)])


def list_auth_opts() -> list[tuple[str, list[cfg.Opt]]]:
    """Return keystoneauth's options for the two groups of credentials, for oslo-config-generator.

    Octavia's own namespace lists them too, but may not be installed where a sample is generated.
    """
    password = loading.get_auth_plugin_conf_options("password")
    return [(group, _keystoneauth() + password) for group in ("neutron", "service_auth")]


def _keystoneauth() -> list[cfg.Opt]:
    """Return keystoneauth's options for authentication, sessions and endpoints."""
    return [
        *loading.get_auth_common_conf_options(),
        *loading.get_session_conf_options(),
        *loading.get_adapter_conf_options(include_deprecated=False),
    ]


def register(conf: cfg.ConfigOpts) -> None:
    """Register the provider's options, and some of Octavia's for processes that lack them."""
    register_missing(conf, "ovn", OVN)
    register_missing(conf, "neutron", NEUTRON + _keystoneauth())
    register_missing(conf, "service_auth", _keystoneauth())
    register_missing(conf, "driver_agent", _SOCKETS)
    timeouts = [cfg.IntOpt(name, default=default) for name, default in LISTENER_TIMEOUTS.items()]
    register_missing(conf, "haproxy_amphora", timeouts)


def register_missing(conf: cfg.ConfigOpts, group: str, options: Iterable[cfg.Opt]) -> None:
    """Register the options that the group does not have yet.

    Octavia defines some of the same options differently. Its definitions are kept.
    """
    for option in options:
        with contextlib.suppress(cfg.DuplicateOptError):
            conf.register_opt(option, group=group)
