"""``octavia.conf``, and the global configuration as Octavia leaves it for a provider."""

import configparser

from keystoneauth1 import loading
from oslo_config import cfg
from oslo_log import log

from .keystone import SECRET

_DEPRECATED = {
    "endpoint": "endpoint_override",
    "endpoint_type": "valid_interfaces",
    "ca_certificates_file": "cafile",
}


def password(keystone, user="octavia"):
    return {
        "auth_type": "password",
        "auth_url": f"{keystone.url}/v3",
        "username": user,
        "password": SECRET,
        "project_name": "service",
        "user_domain_name": "Default",
        "project_domain_name": "Default",
    }


def application_credential(keystone):
    return {
        "auth_type": "v3applicationcredential",
        "auth_url": f"{keystone.url}/v3",
        "application_credential_id": "application",
        "application_credential_secret": SECRET,
    }


def write(path, sections):
    parser = configparser.ConfigParser(interpolation=None)
    parser.read_dict({name: options for name, options in sections.items() if options})
    with path.open("w") as stream:
        parser.write(stream)
    return path


def load(path):
    """Register what Octavia registers, and nothing of the provider's, then parse ``path``."""
    conf = cfg.CONF
    conf.reset()
    log.register_options(conf)
    for name in ("status", "stats", "get"):
        option = cfg.StrOpt(f"{name}_socket_path", default=f"/var/run/octavia/{name}.sock")
        conf.register_opt(option, "driver_agent")
    for name in _DEPRECATED:
        conf.register_opt(cfg.StrOpt(name, deprecated_for_removal=True), "neutron")
    for group in ("service_auth", "neutron"):
        loading.register_auth_conf_options(conf, group)
        loading.register_session_conf_options(conf, group)
        loading.register_adapter_conf_options(conf, group, include_deprecated=False)
    conf(args=[], project="octavia", default_config_files=[str(path)], default_config_dirs=[])
    conf.set_default("auth_type", conf.service_auth.auth_type, "neutron")
    for old, new in _DEPRECATED.items():
        if (value := conf.neutron[old]) and not conf.get_location(new, "neutron"):
            value = [value.replace("URL", "")] if old == "endpoint_type" else value
            conf.set_default(new, value, "neutron")
