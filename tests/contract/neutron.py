"""Neutron's filters, fields, paging, quotas, policy and error documents."""

import uuid

import pytest

from ovn_lb_provider.clients import rest
from ovn_lb_provider.clients.neutron import Neutron
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.diagnose.checks.permissions import hidden_by_neutron

_SECONDS = 60


def _soon():
    return Deadline(_SECONDS)


def _client(site, role="admin"):
    return Neutron(site.conf(role), _SECONDS)


def _create(site, neutron, address=None, **fields):
    fixed_ip = {"subnet_id": site.subnet.id} | ({"ip_address": address} if address else {})
    place = {"network_id": site.subnet.network_id, "project_id": site.project_id}
    return neutron.create_port(_soon(), fixed_ips=[fixed_ip], **place, **fields)


def _refusal(action, *arguments, **keywords):
    with pytest.raises(rest.Refused) as raised:
        action(*arguments, **keywords)
    return raised.value.status, raised.value.details


class TestNeutron:
    def test_a_filters_values_are_alternatives_and_filters_are_combined(self, site):
        neutron, tag = _client(site), uuid.uuid4().hex
        a, b, c = (_create(site, neutron, f"10.0.0.{n}", name=f"{tag}-{n}") for n in (11, 12, 13))

        def found(**filters):
            return {port.id for port in neutron.ports(_soon(), **filters)}

        assert found(name=[a.name, b.name]) == {a.id, b.id}
        assert found(name=[a.name, b.name], id=[b.id, c.id]) == {b.id}
        assert found(name=tag) == set()
        at = neutron.ports_at(a.network_id, {"10.0.0.11", "10.0.0.13", "10.0.0.99"}, _soon())
        assert {ip: port.id for ip, port in at.items()} == {"10.0.0.11": a.id, "10.0.0.13": c.id}

    def test_a_list_has_the_fields_that_are_asked_for(self, site):
        neutron = _client(site)
        port = _create(site, neutron, name="named", device_owner="Octavia", device_id="lb-1")

        listed = neutron.service.list("/ports", _soon(), id=port.id, fields=["id", "name"])

        assert list(listed) == [{"id": port.id, "name": "named"}]
        assert neutron.ports(_soon(), id=port.id) == [port]
        assert (port.project_id, bool(port.created_at)) == (site.project_id, True)

    def test_an_unknown_subnet_is_left_out(self, site):
        found = _client(site).subnets([site.subnet.id, str(uuid.uuid4())], _soon())
        ((id, subnet),) = found.items()
        assert (id, *subnet[:3]) == (
            site.subnet.id,
            site.subnet.network_id,
            "10.0.0.0/24",
            site.project_id,
        )
        assert [route[:2] for route in subnet.routes] == [
            ("10.0.0.0/24", None),
            ("0.0.0.0/0", "10.0.0.1"),
        ]

    def test_pages_go_by_id_and_need_their_marker_to_exist(self, site):
        neutron, tag = _client(site), uuid.uuid4().hex
        ids = sorted(_create(site, neutron, name=tag).id for _ in range(3))

        def page(**marker):
            query = {"name": tag, "limit": 2, "fields": ["id"], **marker}
            answer = neutron.service.call("GET", "/ports", _soon(), **query)
            more = any(link["rel"] == "next" for link in answer["ports_links"])
            return [port["id"] for port in answer["ports"]], more

        assert (page(), page(marker=ids[1])) == ((ids[:2], True), (ids[2:], False))
        assert [port.id for port in neutron.ports(_soon(), name=tag, limit=1)] == ids
        neutron.delete_port(ids[1], _soon())
        assert _refusal(page, marker=ids[1])[0] == 404

    def test_the_tenants_quota_binds_an_administrator(self, site):
        with site.no_port_quota():
            refusal = _refusal(_create, site, _client(site))
        assert refusal == (409, "Quota exceeded for resources: ['port'].")

    def test_error_documents(self, site):
        neutron, unknown, mac = _client(site), str(uuid.uuid4()), "fa:16:3e:aa:bb:cc"
        _create(site, neutron, "10.0.0.11", mac_address=mac)

        assert _refusal(neutron.port, unknown, _soon()) == (
            404,
            f"Port {unknown} could not be found.",
        )
        assert _refusal(_create, site, neutron, "10.0.0.11") == (
            409,
            f"IP address 10.0.0.11 already allocated in subnet {site.subnet.id}",
        )
        status, text = _refusal(_create, site, neutron, mac_address=mac)
        assert (status, f"The mac address {mac} is in use." in text) == (409, True)

    def test_the_service_role_manages_a_tenants_ports(self, site):
        neutron = _client(site, "service")
        port = _create(site, neutron, "10.0.0.11", port_security_enabled=False)

        identity = {"device_owner": "Octavia", "device_id": "lb-1"}
        if site.has_a_policy_for_device_id:
            neutron.update_port(port.id, _soon(), **identity)
            assert [each.device_id for each in neutron.ports(_soon(), id=port.id)] == ["lb-1"]
        else:  # the default rule decides, which admits the owner and administrators
            assert _refusal(neutron.update_port, port.id, _soon(), **identity)[0] == 403
        neutron.delete_port(port.id, _soon())
        assert _client(site).ports(_soon(), id=port.id) == []

    def test_the_service_role_is_told_that_a_floating_ip_does_not_exist(self, site):
        path = f"/floatingips/{site.floating_ip()}"
        admin, service = _client(site), _client(site, "service")

        assert admin.service.get(path, _soon())["project_id"] == site.project_id
        assert service.service.get(path, _soon()) is None
        assert hidden_by_neutron(admin, _soon()) == []
        assert "floatingip" in hidden_by_neutron(service, _soon())

    def test_an_ordinary_user_gets_empty_lists_and_no_port(self, site):
        port, neutron = _create(site, _client(site)), _client(site, "ordinary")

        assert neutron.ports(_soon(), id=port.id) == []
        assert neutron.subnets([site.subnet.id], _soon()) == {}
        assert _refusal(neutron.port, port.id, _soon())[0] == 404
        assert _refusal(_create, site, neutron)[0] == 400
        assert hidden_by_neutron(neutron, _soon()) == ["port", "subnet", "floatingip"]
