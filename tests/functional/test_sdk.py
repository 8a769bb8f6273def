"""The faults of openstacksdk that ``clients`` works around, each beside the provider's result.

If the SDK's half of a test fails on every supported release, the workaround can be deleted.
"""

import contextlib
import uuid
import warnings

import pytest
from keystoneauth1 import exceptions as keystone
from openstack import exceptions as sdk
from openstack.connection import Connection
from oslo_config import cfg

from ovn_lb_provider import options
from ovn_lb_provider.clients import auth, rest
from ovn_lb_provider.clients.neutron import Neutron
from ovn_lb_provider.clients.octavia import Octavia
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Outage

from .harness import wait
from .harness.keystone import User


@pytest.fixture
def closing(cloud):
    with contextlib.ExitStack() as stack:
        yield lambda thing: stack.enter_context(contextlib.closing(thing))


@pytest.fixture
def theirs(cloud, closing):
    """Make the SDK's own connection, with the provider's options."""

    def make(connect=auth.neutron):
        return closing(connect(_conf(cloud), wait.PATIENCE))

    return make


@pytest.fixture
def ours(cloud, closing):
    """Make one of the provider's clients."""

    def make(kind=Neutron):
        client = kind(_conf(cloud), wait.PATIENCE)
        closing(client.service)
        return client

    return make


def _soon():
    return Deadline(10)


def _ids(items):
    return [item["id"] for item in items]


def _conf(cloud):
    """The options as ``cloud.sections`` has them now, apart from the process's own."""
    conf = cfg.ConfigOpts()
    options.register(conf)
    conf(["--config-file", str(cloud.conf("sdk"))])
    return conf


def test_the_sdks_reader_of_options_ignores_service_auth(cloud, closing, theirs, ours):
    cloud.sections["neutron"] = {}
    cloud.sections["service_auth"]["region_name"] = "RegionTwo"
    session = theirs().session

    read = closing(Connection(oslo_conf=_conf(cloud), session=session)).config
    assert read.get_region_name("network") is None
    assert not read.has_service("load-balancer")
    with pytest.raises(sdk.ConfigException, match="Session"):
        Connection(oslo_conf=_conf(cloud))

    assert ours().service.endpoint().endswith("/RegionTwo/public")
    assert ours(Octavia).service.endpoint().endswith("/RegionTwo/public")


def test_the_sdk_asks_a_configured_endpoint_for_its_versions(cloud, theirs, ours):
    cloud.sections["neutron"]["endpoint_override"] = cloud.neutron_api.url

    assert ours().ports(_soon()) == []
    assert [request.path for request in cloud.neutron_api.requests] == ["/v2.0/ports"]

    assert list(theirs().network.ports()) == []
    assert [request.path for request in cloud.neutron_api.requests[1:]] == ["", "/v2.0/ports"]


def test_the_sdk_keeps_a_wrong_url_after_an_outage(cloud, theirs, ours):
    cloud.sections["neutron"]["endpoint_override"] = cloud.neutron_api.url
    connection, client = theirs(), ours()
    with cloud.neutron_api.fault("fail", path=""):
        with pytest.raises(sdk.HttpException):
            list(connection.network.ports())
        with pytest.raises(Outage):
            client.ports(_soon())

    with pytest.raises(sdk.NotFoundException):
        list(connection.network.ports())
    assert cloud.neutron_api.requests[-1].path == "/ports"

    assert client.ports(_soon()) == []


def test_the_sdks_methods_take_no_time_limit(cloud, neutron, front, theirs, ours):
    port_id = neutron.server(front).id
    cloud.sections["neutron"]["timeout"] = 1
    network, client = theirs().network, ours()
    client.port(port_id, _soon())

    with cloud.neutron_api.fault("hang", path="/ports"):
        waited = _soon()
        with pytest.raises(keystone.ConnectTimeout):
            list(network.ports(timeout=0.1))
        assert waited.elapsed >= 1

        with pytest.raises(Outage, match="timed out"):
            client.ports(waited := Deadline(0.1))
        assert waited.elapsed < 1


def test_the_sdks_paging_fails_when_the_marker_is_deleted(cloud, neutron, front, theirs, ours):
    ids = sorted(server.id for server in neutron.servers(front, 5))
    cloud.neutron_api.pagination_max_limit = 2
    their_list, our_list = theirs().network.ports(), ours().service.list("/ports", _soon())
    for listed in (their_list, our_list):
        assert _ids([next(listed), next(listed)]) == ids[:2]

    neutron.delete_port(ids[1])

    with pytest.raises(sdk.NotFoundException):
        next(their_list)
    assert _ids(our_list) == ids[2:]


def test_the_sdks_paging_fails_when_octavia_ignores_the_marker(cloud, api, front, theirs, ours):
    ids = {api.create_lb(front).id for _ in range(3)}
    cloud.octavia_rest.page_size = 2
    octavia = theirs(auth.octavia).load_balancer
    assert set(_ids(octavia.load_balancers())) == ids

    cloud.octavia_rest.allow_sorting = False

    with pytest.raises(sdk.SDKException, match="Endless pagination"):
        list(octavia.load_balancers())
    assert ours(Octavia).balancers(_soon()).keys() == ids


def test_the_sdk_quotes_a_proxys_error_page(cloud, theirs, ours):
    with cloud.neutron_api.fault("html", path="/ports", status=404):
        with pytest.raises(sdk.NotFoundException) as their_error:
            theirs().network.get_port("any")
        with pytest.raises(rest.NotFound) as our_error:
            ours().port("any", _soon())

    assert "controller-1" in their_error.value.details
    assert our_error.value.details == "Not Found"


def test_the_sdks_connection_error_repeats_the_query(cloud, theirs, ours):
    ids = [str(uuid.uuid4()) for _ in range(80)]
    network = theirs().network
    cloud.neutron_api.stop()

    with pytest.raises(keystone.ConnectFailure) as their_error:
        list(network.ports(id=ids))
    with pytest.raises(Outage) as our_error:
        ours().ports(_soon(), id=ids)

    assert all(id in str(their_error.value) for id in ids)
    assert str(our_error.value).endswith("/v2.0/ports: [Errno 111] Connection refused")


def test_a_request_whose_answer_is_lost_is_not_repeated(cloud, front, ours):
    """SDK 3.0 repeats it by default, and every release does if it is given this option."""
    cloud.sections["neutron"]["connect_retries"] = 2
    port = {"network_id": front.network_id, "fixed_ips": [{"subnet_id": front.id}]}

    with cloud.neutron_api.fault("lose", "POST"), pytest.raises(Outage):
        ours().create_port(_soon(), **port)

    assert cloud.neutron_api.count("POST") == 1


@pytest.mark.parametrize("auth_type", ["none", "admin_token"])
def test_credentials_that_need_no_keystone(cloud, ours, auth_type):
    """The SDK asks all credentials for their project, which these do not have."""
    url = cloud.neutron_api.url
    cloud.sections["neutron"] = {"auth_type": auth_type, "endpoint": url, "token": "fixed"}
    cloud.keystone.tokens["fixed"] = cloud.keystone.tokens["notused"] = User("any", ["admin"])

    assert ours().ports(_soon()) == []
    assert cloud.keystone.requests == []


def test_clouds_yaml_and_the_environment_are_ignored(cloud, closing, ours, monkeypatch):
    clouds = cloud.directory / "clouds.yaml"
    clouds.write_text(
        "clouds: {other: {auth_type: none, region_name: RegionTwo, "
        f"network_endpoint_override: '{cloud.neutron_api.url}/RegionOwn/admin'}}}}"
    )
    monkeypatch.setenv("OS_CLIENT_CONFIG_FILE", str(clouds))
    monkeypatch.setenv("OS_CLOUD", "other")
    monkeypatch.setenv("OS_REGION_NAME", "RegionTwo")

    assert closing(Connection(cloud="other")).config.get_endpoint("network").endswith("/admin")
    assert ours().service.endpoint().endswith("/RegionOne/public")


def test_the_hosts_warning_filters_are_left_alone(cloud, ours):
    """The SDK turns off the whole process's warnings about TLS if it knows of ``insecure``."""
    cloud.sections["neutron"]["insecure"] = True
    filters = list(warnings.filters)

    ours().ports(_soon())

    assert warnings.filters == filters
