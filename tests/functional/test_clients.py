"""Lists that are whole, misses that pass, and the words of a refusal."""

import contextlib

import pytest
from oslo_config import cfg

from ovn_lb_provider import engine, options
from ovn_lb_provider.clients import neutron as client
from ovn_lb_provider.clients.octavia import Octavia
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.errors import Unknown
from ovn_lb_provider.model.balancer import Vip
from ovn_lb_provider.ports import cache
from ovn_lb_provider.ports.places import VipPlaces
from ovn_lb_provider.ports.subnets import SubnetCache

from .harness import config, wait
from .harness.neutron import PROJECT, names
from .harness.octavia_models import service


def _connected(kind):
    options.register(cfg.CONF)
    return kind(cfg.CONF, wait.PATIENCE)


def _soon():
    return Deadline(10)


@contextlib.contextmanager
def _absent(table, key):
    item = table.pop(key)
    yield
    table[key] = item


@pytest.mark.parametrize("limit", [1, 2, 5])
def test_neutrons_lists_are_whole_under_a_page_limit(cloud, neutron, front, limit):
    servers = neutron.servers(front, 5)
    subnets = {neutron.network(f"10.{n}.0.0/24").id for n in range(2, 7)}
    cloud.neutron_api.pagination_max_limit = limit
    asker = _connected(client.Neutron)

    ports = asker.ports(_soon(), network_id=front.network_id)

    assert sorted(port.id for port in ports) == sorted(server.id for server in servers)
    assert asker.subnets(subnets, _soon()).keys() == subnets


def test_a_port_that_is_deleted_between_two_pages(cloud, neutron, front):
    ids = sorted(server.id for server in neutron.servers(front, 5))
    cloud.neutron_api.pagination_max_limit = 2
    listed = _connected(client.Neutron).service.list("/ports", _soon())
    first_page = [next(listed), next(listed)]

    neutron.delete_port(ids[1])

    assert [port["id"] for port in (*first_page, *listed)] == ids


@pytest.mark.parametrize("setting", ["allow_sorting", "allow_pagination", "allow_filtering"])
@pytest.mark.parametrize("count", [2, 5])
def test_octavias_lists_are_whole_with_a_feature_off(cloud, api, front, setting, count):
    ids = {api.create_lb(front).id for _ in range(count)}
    cloud.octavia_rest.page_size = 2
    setattr(cloud.octavia_rest, setting, False)

    assert _connected(Octavia).balancers(_soon()).keys() == ids
    assert cloud.octavia_rest.count() <= 3


def test_a_call_asks_again_for_a_subnet_that_was_not_found(api, neutron, ovn, front, back, router):
    server = neutron.server(other := neutron.network("10.9.0.0/24"))
    with _absent(neutron.subnets, other.id):
        lb = api.create_lb(front, service(server))
    assert other.nb_name not in ovn.attachments(lb)

    api.update(lb, name="again")

    assert names(other) <= ovn.attachments(lb)


def test_a_miss_is_known_for_a_while_and_then_forgotten(cloud, neutron, front, back, monkeypatch):
    server = neutron.server(front)
    vip = Vip(address=server.address, port_id=server.id)
    running = engine.current()
    running.nb.wait(wait.PATIENCE)

    def fresh():
        return VipPlaces(running.ports), SubnetCache(running.neutron, running.nb)

    patient = fresh()
    monkeypatch.setattr(cache, "_MISS_REMEMBERED", 0.05)
    forgetful = fresh()

    def look(asker, **how):
        place = asker[0].of([vip], _soon(), **how)[vip]
        return place and place.subnet_id, set(asker[1].by_id([back.id], _soon(), **how))

    def knows(asker):
        return asker[0].knows([vip]) and asker[1].knows([back.id])

    with _absent(neutron.ports, server.id), _absent(neutron.subnets, back.id):
        assert look(patient) == look(forgetful) == (None, set())

    wait.until(lambda: not knows(forgetful))
    wait.becomes(lambda: look(forgetful), (front.id, {back.id}))
    assert knows(patient)
    assert look(patient) == (None, set())
    assert look(patient, afresh=True) == look(patient) == (front.id, {back.id})


def test_a_tenant_reads_neutrons_own_refusal(api, neutron, front):
    neutron.port_quota[PROJECT] = 0

    with pytest.raises(Exception, match="Quota") as raised:
        api.create_lb(front, project_id=PROJECT)

    assert raised.value.user_fault_string == "Quota exceeded for resources: ['port']."


def test_a_hidden_floating_ip_is_named_with_the_policy(cloud, routing, router, front):
    fip = routing.associate(router, cloud.neutron.server(front).id)
    cloud.sections["neutron"] = config.password(cloud.keystone, "service")
    cloud.configure()

    with pytest.raises(Unknown, match=f"{fip.id}.*get_floatingip"):
        _connected(client.Neutron).refresh_floating_ip(fip.id, _soon())
