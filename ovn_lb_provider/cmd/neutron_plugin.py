"""The ``octavia_ovn_sync`` plugin of ``neutron-ovn-db-sync-util``.

Neutron imports this module on every run of its tool. Neutron's global configuration has an
``[ovn]`` group of its own, so Octavia's configuration is kept in a separate object.
"""

import os
from typing import Any, ClassVar

from neutron_lib.ovn import db_sync
from oslo_config import cfg
from oslo_log import log

from ovn_lb_provider import options
from ovn_lb_provider.cmd import startup
from ovn_lb_provider.errors import ConfigError, ProviderError
from ovn_lb_provider.repair import sync

LOG = log.getLogger(__name__)

_FILES = ("/etc/octavia/octavia.conf", "~/octavia.conf", "./octavia.conf")


class OctaviaSynchronizer(db_sync.BaseOvnDbSynchronizer):  # type: ignore[misc]
    _required_mechanism_drivers: ClassVar[list[str]] = ["ovn-sync"]
    _sync_order = 100  # after Neutron has repaired the switches and routers that rows attach to

    def __init__(
        self,
        core_plugin: Any,
        ovn_driver: Any,
        mode: str,
        is_maintenance: bool = False,
        plugin_conf: cfg.ConfigOpts | None = None,
    ) -> None:
        super().__init__(core_plugin, ovn_driver, mode, is_maintenance=is_maintenance)
        self.plugin_conf = plugin_conf

    @classmethod
    def register_plugin_config_opts(cls, conf: cfg.ConfigOpts) -> None:
        options.register(conf)

    @classmethod
    def get_plugin_config_files(cls, global_conf: cfg.ConfigOpts) -> list[str]:
        """Return a list with the first readable ``octavia.conf``, or an empty list."""
        return [path for path in map(os.path.expanduser, _FILES) if os.access(path, os.R_OK)][:1]

    def do_sync(self) -> None:
        """Make OVN's load balancers match Octavia's, or in the mode "log" only log differences.

        A failure is raised, except in the mode "log". Without an ``octavia.conf``, the sync is
        skipped with a warning.
        """
        if self.mode == "off":
            return
        if (conf := self.plugin_conf or self._own_configuration()) is None:
            LOG.warning(
                "Skipping Octavia's load balancers: cannot read any of %s", ", ".join(_FILES)
            )
            return
        dry_run = self.mode == "log"
        try:
            # Settings that the previous provider ignored are not applied. That would move clients,
            # which the user of Neutron's tool has not asked for.
            if sync.run_logged(conf, sync.Scope(dry_run=dry_run, apply_inherited=False)).failed:
                raise ProviderError("some load balancers could not be synchronised; see the log")
        except ProviderError as error:
            LOG.error("The sync of Octavia's load balancers failed: %s", error)
            if not dry_run:
                raise

    def _own_configuration(self) -> cfg.ConfigOpts | None:
        """Load and return Octavia's configuration, or None if no ``octavia.conf`` is readable.

        Before release 29, Neutron passes its plugins no configuration.
        """
        if not (files := self.get_plugin_config_files(cfg.CONF)):
            return None
        conf = cfg.ConfigOpts()
        try:
            conf(["--config-file", *files])
        except UnicodeError as error:
            raise ConfigError(f"{files[0]}: {startup.UNDECODABLE}") from error
        return conf
