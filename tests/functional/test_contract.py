"""The stand-ins keep the contract of the real Neutron and Octavia."""

import contextlib
from types import SimpleNamespace

import pytest
from oslo_config import cfg

from ovn_lb_provider import options
from tests.contract.neutron import TestNeutron
from tests.contract.octavia import TestOctaviaApi, TestSockets

from .harness import config
from .harness.neutron import PROJECT
from .harness.octavia_models import service

__all__ = ["TestNeutron", "TestOctaviaApi", "TestSockets"]


class StandIns:
    project_id = PROJECT
    has_a_policy_for_device_id = True

    def __init__(self, cloud, subnet):
        self._cloud, self.subnet = cloud, subnet

    def conf(self, role):
        user = config.password(self._cloud.keystone, "octavia" if role == "admin" else role)
        sections = self._cloud.sections | {"neutron": user, "service_auth": user}
        conf = cfg.ConfigOpts()
        options.register(conf)
        conf(["--config-file", str(config.write(self._cloud.directory / f"{role}.conf", sections))])
        return conf

    def floating_ip(self):
        routing, server = self._cloud.routing, self._cloud.neutron.server(self.subnet)
        return routing.associate(routing.router(self.subnet), server.id).id

    def balancer(self):
        lb = self._cloud.api.create_lb(self.subnet, service(), project_id=PROJECT)
        spare = self._cloud.api.create_pool(lb)
        ids = {"listener": lb.listeners[0].id, "pool": lb.pools[0].id, "spare_pool": spare.id}
        return SimpleNamespace(id=lb.id, record=lb, **ids)

    def delete(self, balancer):
        self._cloud.api.delete(balancer.record)

    @contextlib.contextmanager
    def no_port_quota(self):
        self._cloud.neutron.port_quota[PROJECT] = 0
        yield
        del self._cloud.neutron.port_quota[PROJECT]

    @contextlib.contextmanager
    def octavia_without(self, setting):
        setattr(self._cloud.octavia_rest, setting, False)
        yield
        setattr(self._cloud.octavia_rest, setting, True)


@pytest.fixture
def site(cloud, front):
    return StandIns(cloud, front)
