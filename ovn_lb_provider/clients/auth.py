"""Credentials and endpoints, from ``[neutron]`` and ``[service_auth]``.

Nothing here changes a default: the configuration object is Octavia's, and is shared.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from keystoneauth1 import adapter, exceptions, loading, plugin
from keystoneauth1.identity import BaseIdentityPlugin
from oslo_config import cfg

from ovn_lb_provider import options, settings

_Getter = Callable[[str], Any]
_DEFAULTS = (cfg.Locations.opt_default, cfg.Locations.set_default)


def neutron(conf: cfg.ConfigOpts, timeout: float) -> adapter.Adapter:
    group = conf["neutron"]
    section = group.auth_section or "neutron"
    renamed = {"cafile": group.ca_certificates_file}

    def own(name: str) -> Any:
        found = settings.value(conf, name, "neutron")
        return found or renamed.get(name) or found

    def inherited(name: str) -> Any:
        found = conf.get_location(name, "neutron") if name in group else None
        chosen = (found and found.location not in _DEFAULTS) or renamed.get(name)
        return own(name) if chosen else settings.value(conf, name, "service_auth")

    options.register_missing(conf, section, loading.get_auth_common_conf_options())
    auth_type = conf[section].auth_type or conf["service_auth"].auth_type
    setting = inherited if section == "service_auth" else own
    try:
        credentials = _credentials(conf, auth_type, section, _getter(conf, section))
    except (exceptions.MissingRequiredOptions, exceptions.OptionError):
        setting = inherited
        credentials = _credentials(conf, auth_type, "service_auth", inherited)

    return adapter.Adapter(
        _session(credentials, setting, timeout),
        service_type="network",
        region_name=setting("region_name"),
        interface=_neutron_interfaces(conf) or ["public"],
        endpoint_override=group.endpoint_override or group.endpoint,
    )


def octavia(conf: cfg.ConfigOpts, timeout: float) -> adapter.Adapter:
    """Octavia never calls itself, so installers name its region only in ``[neutron]``."""
    group = conf["service_auth"]
    section = group.auth_section or "service_auth"
    options.register_missing(conf, section, loading.get_auth_common_conf_options())
    credentials = _credentials(conf, conf[section].auth_type, section, _getter(conf, section))
    return adapter.Adapter(
        _session(credentials, _getter(conf, "service_auth"), timeout),
        service_type="load-balancer",
        region_name=group.region_name or conf["neutron"].region_name,
        interface=group.valid_interfaces or [*_neutron_interfaces(conf), "public"],
        endpoint_override=group.endpoint_override,
    )


def identity(client: adapter.Adapter) -> tuple[str | None, set[str]]:
    """The token's project and roles. Call it after a request: it then costs none."""
    credentials = client.session.auth
    if not isinstance(credentials, BaseIdentityPlugin):  # noauth, under which all are admins
        return None, {"admin"}
    token = credentials.get_access(client.session)
    return token.project_id, {role.lower() for role in token.role_names or ()}


def _neutron_interfaces(conf: cfg.ConfigOpts) -> list[str]:
    group = conf["neutron"]
    old = [group.endpoint_type.removesuffix("URL")] if group.endpoint_type else []
    return list(group.valid_interfaces or old)


def _getter(conf: cfg.ConfigOpts, section: str) -> _Getter:
    return lambda name: settings.value(conf, name, section)


def _credentials(
    conf: cfg.ConfigOpts, auth_type: str | None, section: str, get: _Getter
) -> plugin.BaseAuthPlugin:
    if not auth_type:
        raise exceptions.OptionError("auth_type is not set")
    loader: loading.BaseLoader[plugin.BaseAuthPlugin] = loading.get_plugin_loader(auth_type)
    options.register_missing(conf, section, loading.get_auth_plugin_conf_options(loader))
    return loader.load_from_options_getter(lambda option: get(option.dest))


def _session(credentials: plugin.BaseAuthPlugin, get: _Getter, timeout: float) -> Any:
    values = {option.dest: get(option.dest) for option in loading.get_session_conf_options()}
    values["timeout"] = values["timeout"] or timeout
    merged: Any = {"merged": SimpleNamespace(**values)}
    return loading.load_session_from_conf_options(
        merged, "merged", auth=credentials, app_name="ovn-lb-provider"
    )
