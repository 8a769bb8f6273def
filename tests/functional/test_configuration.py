"""An existing ``octavia.conf`` works unchanged, and a wrong one says what is wrong."""

import re

import pytest
from octavia_lib.api.drivers import exceptions

from .harness import config, wait
from .harness.cloud import self_signed
from .harness.octavia_models import service


def _complete(cloud):
    tls = {"cafile": cloud.ca_file, "region_name": "RegionTwo", "valid_interfaces": "internal"}
    return config.password(cloud.keystone), config.password(cloud.keystone, "networker") | tls


def _auth_section(cloud):
    neutron = {"auth_section": "service_auth", "cafile": cloud.ca_file, "region_name": "RegionTwo"}
    return config.password(cloud.keystone) | {"cafile": cloud.ca_file}, neutron


def _deprecated_options(cloud):
    neutron = {
        "region_name": "RegionTwo",
        "endpoint_type": "internalURL",
        "ca_certificates_file": cloud.ca_file,
    }
    return config.application_credential(cloud.keystone) | {"cafile": cloud.ca_file}, neutron


def _no_neutron_section(cloud):
    return config.password(cloud.keystone) | {"cafile": cloud.ca_file}, {}


def _endpoint_override(cloud):
    neutron = {"endpoint": f"{cloud.neutron_api.url}/RegionOwn/admin"}
    return config.password(cloud.keystone) | {"cafile": cloud.ca_file}, neutron


@pytest.mark.https
@pytest.mark.parametrize(
    ("style", "user", "endpoint"),
    [
        (_complete, "networker", "RegionTwo/internal"),
        (_auth_section, "octavia", "RegionTwo/public"),
        (_deprecated_options, "application", "RegionTwo/internal"),
        (_no_neutron_section, "octavia", "RegionOne/public"),
        (_endpoint_override, "octavia", "RegionOwn/admin"),
    ],
)
def test_each_way_of_configuring_neutron_access(cloud, api, front, style, user, endpoint):
    cloud.sections["service_auth"], cloud.sections["neutron"] = style(cloud)

    lb = api.but(driver=cloud.start_worker().driver).create_lb(front)

    assert cloud.octavia.status(lb) == "ACTIVE/ONLINE"
    calls = [request for request in cloud.neutron_api.requests if request.path]
    assert {(call.user.name, call.endpoint) for call in calls} == {(user, endpoint)}


@pytest.mark.https
def test_certificate_of_an_unknown_authority_is_not_trusted(cloud, api, front):
    cloud.configure(request_timeout=2, operation_timeout=1)

    with pytest.raises(exceptions.DriverError):
        api.create_lb(front)

    assert cloud.keystone.requests == []


def test_sync_finds_octavia_by_the_region_and_interface_of_service_auth(cloud):
    cloud.sections["service_auth"] |= {"region_name": "RegionTwo", "valid_interfaces": "admin"}

    assert cloud.sync().code == 0

    calls = [request for request in cloud.octavia_rest.requests if request.path]
    assert {(call.user.name, call.endpoint) for call in calls} == {("octavia", "RegionTwo/admin")}


def _endpoints(service):
    return {request.endpoint for request in service.requests if request.path}


@pytest.mark.parametrize(
    ("neutron", "service_auth", "interfaces", "endpoint"),
    [
        ({"endpoint_type": "internal"}, {}, None, "RegionTwo/internal"),
        ({"valid_interfaces": "internal"}, {}, None, "RegionTwo/internal"),
        ({"valid_interfaces": "internal"}, {}, ["public"], "RegionTwo/public"),
        ({}, {"valid_interfaces": "admin,internal"}, ["public", "internal"], "RegionTwo/internal"),
        ({}, {"region_name": "RegionOne"}, None, "RegionOne/public"),
        ({}, {"endpoint_override": "{}/RegionOwn/admin/v2/"}, None, "RegionOwn/admin"),
    ],
)
def test_which_octavia_is_asked(cloud, neutron, service_auth, interfaces, endpoint):
    cloud.keystone.interfaces = interfaces or cloud.keystone.interfaces
    cloud.sections["neutron"] |= neutron | {
        "region_name": "RegionTwo",
        "endpoint_override": cloud.neutron_api.url,
    }
    for name, value in service_auth.items():
        cloud.sections["service_auth"][name] = value.format(cloud.octavia_rest.url)

    assert cloud.sync().code == 0

    assert _endpoints(cloud.octavia_rest) == {endpoint}


def test_neutron_is_reached_by_the_first_interface_that_the_catalog_has(cloud, api, front):
    cloud.keystone.interfaces = ["public", "internal"]
    cloud.sections["neutron"]["valid_interfaces"] = "admin,internal,public"
    cloud.configure()

    api.create_lb(front)

    assert _endpoints(cloud.neutron_api) == {"RegionOne/internal"}


def test_dead_endpoint_in_the_list_is_passed_over(cloud, api, ovn, front):
    cloud.configure(ovn_nb_connection=f"unix:{cloud.directory}/dead.sock,{ovn.nb.remote}")

    lb = api.create_lb(front)

    assert cloud.octavia.status(lb) == "ACTIVE/ONLINE"


@pytest.mark.own_ovn
def test_nb_and_sb_each_use_their_own_tls_files(cloud, api, ovn, front):
    for name in ("nb", "sb"):
        certificate = cloud.directory / f"{name}.pem"
        self_signed(certificate)
        key = certificate.with_suffix(".key")
        cloud.sections["ovn"] |= {
            f"ovn_{name}_connection": getattr(ovn, name).restart_with_tls(key, certificate),
            f"ovn_{name}_private_key": key,
            f"ovn_{name}_certificate": certificate,
            f"ovn_{name}_ca_cert": certificate,
        }
    server = cloud.neutron.server(front)
    lb = api.but(driver=cloud.start_worker().driver).create_lb(front, service(server, monitor={}))

    cloud.start_agent()
    ovn.set_health("offline", server)

    wait.becomes(lambda: cloud.octavia.status(lb), "ACTIVE/ERROR")


def test_missing_credentials_are_reported_with_their_section(cloud, api, front):
    lb = api.create_lb(front, service())
    server = cloud.neutron.server(front)
    text = (
        r"Cannot initialize OpenStackSDK\. Exception: .+\. "
        r"Please verify {} configuration in Octavia API configuration\."
    )

    cloud.sections["service_auth"] = {"auth_type": "password"}
    run = cloud.sync()
    assert run.code == 1
    assert re.search(text.format("service_auth"), run.err)

    cloud.sections["neutron"] = {}
    broken = api.but(driver=cloud.start_worker().driver)
    with pytest.raises(exceptions.DriverError) as raised:
        broken.create_member(lb.pools[0], server, subnet_id=None)
    assert raised.value.user_fault_string.startswith("Nothing was changed. Ask the")
    assert re.fullmatch(text.format("Neutron service"), raised.value.operator_fault_string)


def _assert_prompt_error(cloud, front, *words):
    cloud.api.driver()
    with pytest.raises(exceptions.DriverError) as raised:
        cloud.api.create_lb(front)
    assert all(word in raised.value.operator_fault_string for word in words)
    assert cloud.provider_ports() == []


def test_bad_remote_is_named_with_its_option(cloud, front):
    cloud.configure(ovn_nb_connection="carrier-pigeon:north")
    _assert_prompt_error(cloud, front, "ovn_nb_connection", "carrier-pigeon:north")

    run = cloud.sync(ovn_nb_connection="carrier-pigeon:north")
    assert run.code == 1
    assert "ovn_nb_connection" in run.err
    assert "Traceback" not in run.err


@pytest.mark.https
@pytest.mark.parametrize("option", ["ovn_nb_private_key", "ovn_nb_certificate", "ovn_nb_ca_cert"])
def test_missing_tls_file_is_named_with_its_option(cloud, front, option):
    cloud.sections["neutron"]["cafile"] = cloud.ca_file
    missing = str(cloud.directory / "missing.pem")
    files = {
        "ovn_nb_private_key": cloud.ca_file.with_suffix(".key"),
        "ovn_nb_certificate": cloud.ca_file,
        "ovn_nb_ca_cert": cloud.ca_file,
    }
    cloud.octavia_rest.stop()
    closed_port = cloud.octavia_rest.url.replace("https://", "ssl:")
    cloud.configure(ovn_nb_connection=closed_port, **files | {option: missing})

    _assert_prompt_error(cloud, front, option, missing)
