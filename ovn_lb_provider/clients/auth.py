"""The SDK's connections to Neutron and Octavia, from ``[neutron]`` and ``[service_auth]``.

The options are read here because the SDK's own reader, ``Connection(oslo_conf=...)``, loads no
credentials and never looks in ``[service_auth]``. A connection that is given its session reads
neither ``clouds.yaml`` nor ``OS_*`` variables.

Nothing here changes an option's default: the configuration object is shared with Octavia.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from keystoneauth1 import exceptions, loading, plugin
from keystoneauth1.session import Session
from openstack.connection import Connection
from oslo_config import cfg

from ovn_lb_provider import options, settings

_Getter = Callable[[str], Any]  # from an option's name to its value
_DEFAULTS = (cfg.Locations.opt_default, cfg.Locations.set_default)


def neutron(conf: cfg.ConfigOpts, timeout: float) -> Connection:
    """A connection with the credentials of ``[neutron]``.

    If those are incomplete, ``[service_auth]`` supplies each option that ``[neutron]`` leaves out.
    """
    group = conf["neutron"]
    section = group.auth_section or "neutron"
    deprecated = {"cafile": group.ca_certificates_file}

    def own(name: str) -> Any:
        found = settings.value(conf, name, "neutron")
        return found or deprecated.get(name) or found

    def inherited(name: str) -> Any:
        found = conf.get_location(name, "neutron") if name in group else None
        is_set = (found and found.location not in _DEFAULTS) or deprecated.get(name)
        return own(name) if is_set else settings.value(conf, name, "service_auth")

    options.register_missing(conf, section, loading.get_auth_common_conf_options())
    auth_type = conf[section].auth_type or conf["service_auth"].auth_type
    setting = inherited if section == "service_auth" else own
    try:
        credentials = _credentials(conf, auth_type, section, _getter(conf, section))
    except (exceptions.MissingRequiredOptions, exceptions.OptionError):
        setting = inherited
        credentials = _credentials(conf, auth_type, "service_auth", inherited)

    return _connection(
        _session(credentials, setting, timeout),
        region_name=setting("region_name"),
        interface=_neutron_interfaces(conf) or ["public"],
        network_endpoint_override=group.endpoint_override or group.endpoint,
    )


def octavia(conf: cfg.ConfigOpts, timeout: float) -> Connection:
    """A connection with the credentials of ``[service_auth]``.

    The region and interface default to those of ``[neutron]``: Octavia never calls its own API,
    so installers set them only there.
    """
    group = conf["service_auth"]
    section = group.auth_section or "service_auth"
    options.register_missing(conf, section, loading.get_auth_common_conf_options())
    credentials = _credentials(conf, conf[section].auth_type, section, _getter(conf, section))
    return _connection(
        _session(credentials, _getter(conf, "service_auth"), timeout),
        region_name=group.region_name or conf["neutron"].region_name,
        interface=group.valid_interfaces or [*_neutron_interfaces(conf), "public"],
        load_balancer_endpoint_override=group.endpoint_override,
    )


def _connection(session: Session, **endpoint: Any) -> Connection:
    # force_ipv4 only stops the SDK from listing this host's interfaces. URLs may still be IPv6.
    return Connection(session=session, force_ipv4=True, **endpoint)


def _neutron_interfaces(conf: cfg.ConfigOpts) -> list[str]:
    """``[neutron] valid_interfaces``, else the deprecated ``endpoint_type``, else nothing."""
    group = conf["neutron"]
    old = [group.endpoint_type.removesuffix("URL")] if group.endpoint_type else []
    return list(group.valid_interfaces or old)


def _getter(conf: cfg.ConfigOpts, section: str) -> _Getter:
    return lambda name: settings.value(conf, name, section)


def _credentials(
    conf: cfg.ConfigOpts, auth_type: str | None, section: str, get: _Getter
) -> plugin.BaseAuthPlugin:
    """The keystoneauth plugin for ``auth_type``, after registering its options in ``section``."""
    if not auth_type:
        raise exceptions.OptionError("auth_type is not set")
    loader: loading.BaseLoader[plugin.BaseAuthPlugin] = loading.get_plugin_loader(auth_type)
    options.register_missing(conf, section, loading.get_auth_plugin_conf_options(loader))
    return loader.load_from_options_getter(lambda option: get(option.dest))


def _session(credentials: plugin.BaseAuthPlugin, get: _Getter, timeout: float) -> Session:
    """A session with the TLS options that ``get`` gives. ``timeout`` applies if it gives none."""
    values = {option.dest: get(option.dest) for option in loading.get_session_conf_options()}
    values["timeout"] = values["timeout"] or timeout
    # keystoneauth reads a single section, so it is handed one that has the merged values.
    merged: Any = {"merged": SimpleNamespace(**values)}
    return loading.load_session_from_conf_options(
        merged, "merged", auth=credentials, app_name="ovn-lb-provider"
    )
