"""A worker connects to NB when Octavia builds the driver, and nothing can fail its start."""

import contextlib
import re

import pytest
from octavia_lib.api.drivers import exceptions

from ovn_lb_provider.driver import OvnProviderDriver

from .harness import wait
from .harness.nb_proxy import NbProxy, nb_proxy
from .harness.uwsgi_server import Uwsgi


def _build_driver():
    OvnProviderDriver()


def test_a_worker_connects_before_its_first_call(cloud):
    with nb_proxy(cloud) as proxy:
        worker = cloud.start_worker(ovn_nb_connection=proxy.remote)
        worker.run(_build_driver)

        wait.becomes(lambda: proxy.clients, {worker.pid})


@pytest.mark.parametrize("flags", [[], ["--lazy-apps"]], ids=["forking", "lazy-apps"])
def test_every_worker_of_uwsgi_connects_before_its_first_call(cloud, api, front, flags):
    with nb_proxy(cloud) as proxy:
        conf = cloud.conf("uwsgi", ovn_nb_connection=proxy.remote)
        with contextlib.closing(Uwsgi(conf, *flags)) as uwsgi:
            workers = set(uwsgi.workers())

            wait.becomes(lambda: workers - proxy.clients, set())
            lb = api.but(driver=uwsgi.driver).create_lb(front)

    assert cloud.octavia.provisioning(lb) == {"ACTIVE"}


@pytest.mark.parametrize("trouble", ["absent", "silent"])
def test_a_worker_starts_without_nb_and_connects_when_it_comes(cloud, api, front, trouble):
    worker = cloud.start_worker(ovn_nb_connection=f"unix:{cloud.directory}/proxy.sock")
    if trouble == "absent":
        worker.run(_build_driver)
    with NbProxy(cloud) as proxy:
        if trouble == "silent":
            worker.run(_build_driver)

        with proxy.serving():
            wait.becomes(lambda: proxy.clients, {worker.pid})
            lb = api.but(driver=worker.driver).create_lb(front)

    assert cloud.octavia.provisioning(lb) == {"ACTIVE"}


@pytest.mark.parametrize(
    "options",
    [
        {"ovn_nb_connection": "nonsense"},
        {"ovn_nb_private_key": "missing.key", "ovn_nb_connection": "ssl:"},
        {"operation_timeout": "soon"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_bad_options_fail_the_first_call_and_not_the_start(cloud, options):
    worker = cloud.start_worker(**options)

    worker.run(_build_driver)

    assert re.search("|".join(options), worker.run(_refusal))


def _refusal():
    vip = {"vip_network_id": "network", "vip_subnet_id": "subnet"}
    with pytest.raises(exceptions.DriverError) as raised:
        OvnProviderDriver().create_vip_port("lb", "project", vip, [])
    return raised.value.operator_fault_string
