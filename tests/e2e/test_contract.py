"""The real Neutron and Octavia keep the contract that the stand-ins are held to."""

import configparser
import contextlib
import uuid
from types import SimpleNamespace

import pytest
from oslo_config import cfg

from ovn_lb_provider import options
from tests.contract.neutron import TestNeutron
from tests.contract.octavia import TestOctaviaApi, TestSockets
from tools.lib.client import faults, specs
from tools.lib.sandbox.rest import Api, Session
from tools.lib.sandbox.settings import KEYSTONE, PASSWORD, RELEASE

__all__ = ["TestNeutron", "TestOctaviaApi", "TestSockets"]

# An older Octavia's default policy also asks its users for a role of its own.
_ROLES = {
    "admin": {"admin"},
    "service": {"service"},
    "ordinary": {"member", "load-balancer_member"},
}


@pytest.fixture(scope="module")
def config_files(tmp_path_factory):
    """One for each role, whose user is in a project that owns nothing."""
    keystone, name = Api(Session("admin"), KEYSTONE), f"contract-{uuid.uuid4().hex[:8]}"
    roles = {role["name"]: role["id"] for role in keystone.find("roles")}
    project = keystone.create("projects", name=name, domain_id="default")["id"]
    files, users = {}, []
    for role, grants in _ROLES.items():
        account = {"name": f"{name}-{role}", "password": PASSWORD, "domain_id": "default"}
        users.append(keystone.create("users", **account)["id"])
        for grant in grants - ({"load-balancer_member"} - roles.keys()):
            keystone.put(f"projects/{project}/users/{users[-1]}/roles/{roles[grant]}")
        credentials = {
            "auth_type": "password",
            "auth_url": KEYSTONE,
            "username": account["name"],
            "password": PASSWORD,
            "user_domain_id": "default",
            "project_id": project,
        }
        parser = configparser.ConfigParser(interpolation=None)
        parser.read_dict({"neutron": credentials, "service_auth": credentials})
        files[role] = tmp_path_factory.mktemp(role) / "octavia.conf"
        with files[role].open("w") as stream:
            parser.write(stream)
    yield files
    for user in users:
        keystone.delete(f"users/{user}")
    keystone.delete(f"projects/{project}")


class RealServices:
    has_a_policy_for_device_id = RELEASE > "2024.1"

    def __init__(self, cloud, admin, config_files):
        self._cloud, self._admin, self._files = cloud, admin, config_files
        self._balancers = {}
        self.project_id = cloud.project_id
        self.subnet = cloud.network("contract", "10.0.0.0/24").v4

    def conf(self, role):
        conf = cfg.ConfigOpts()
        options.register(conf)
        conf(["--config-file", str(self._files[role])])
        return conf

    def floating_ip(self):
        return self._cloud.floating_ip().id

    def balancer(self):
        lb = self._cloud.load_balancer(self.subnet, specs.service("web"))
        lb.add_pool(specs.pool("spare"))
        self._balancers[lb.id] = lb
        labels = {"listener": "web-listener", "pool": "web", "spare_pool": "spare"}
        return SimpleNamespace(id=lb.id, **{key: lb.id_of(name) for key, name in labels.items()})

    def delete(self, balancer):
        self._balancers[balancer.id].delete()

    @contextlib.contextmanager
    def no_port_quota(self):
        path = f"quotas/{self.project_id}"
        before = self._admin.neutron.get(path)["port"]
        # Without force, Neutron refuses a limit below what the project already uses.
        self._admin.neutron.update(path, port=0, force=True)
        try:
            yield
        finally:
            self._admin.neutron.update(path, port=before, force=True)

    def octavia_without(self, setting):
        return faults.configured(faults.API, "api_settings", **{setting: False})

    def close(self):
        self._cloud.clean_up()
        neutron, network_id = self._admin.neutron, self.subnet.network_id
        for port in neutron.find("ports", network_id=network_id):
            if not port["device_owner"].startswith("network:"):
                neutron.delete(f"ports/{port['id']}")
        neutron.delete(f"networks/{network_id}")


@pytest.fixture
def site(cloud, admin, config_files):
    with contextlib.closing(RealServices(cloud, admin, config_files)) as made:
        yield made
