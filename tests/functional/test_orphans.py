"""Rows and ports of the provider's that nothing owns."""

import pytest

from .harness import config, wait
from .harness.layout import mappings
from .harness.octavia_models import service
from .harness.octavia_session import act_early

LONG_AGO = "2020-01-01T00:00:00Z"


def _age_ports(neutron):
    for port in neutron.named(""):
        neutron.update_port(port["id"], created_at=LONG_AGO)


@pytest.fixture
def orphan(cloud, api, back):
    """A load balancer that Octavia deleted long ago without telling the provider."""
    lb = api.create_lb(back, service(cloud.neutron.server(back), monitor={}))
    cloud.octavia.write(lb.id, provisioning_status="DELETED")
    _age_ports(cloud.neutron)
    return lb


def _holdings(cloud):
    return {row.name for row in cloud.ovn.rows()}, cloud.provider_ports()


def test_orphans_are_listed_and_removed_only_on_request(cloud, api, neutron, front, orphan):
    kept = api.create_lb(front, service(neutron.server(front), monitor={}))
    unused = neutron.network("10.2.0.0/24")
    name = f"ovn-lb-hm-{unused.id}"
    probe = neutron.server(unused, name=name, device_id=name, device_owner="ovn-lb-hm:distributed")
    _age_ports(neutron)
    before = _holdings(cloud)

    for flags in ([], ["--format", "json"], ["--dry-run", "--delete-orphans"]):
        run = cloud.sync(*flags)
        assert all(each in run.out for each in (orphan.id, orphan.vip_port_id, probe.id))
        assert kept.vip_port_id not in run.out
        assert _holdings(cloud) == before

    assert cloud.sync("--delete-orphans").code == 0
    assert _holdings(cloud) == ({kept.id}, [f"ovn-lb-hm-{front.id}", f"ovn-lb-vip-{kept.id}"])


def test_ports_that_only_look_like_ours_are_kept(cloud, api, neutron, front, orphan):
    own = neutron.server(front, name="mine", device_owner="", device_id="")
    on_own_port = api.create_lb(front, vip_port_id=own.id)
    cloud.octavia.write(on_own_port.id, provisioning_status="DELETED")
    lookalikes = [
        neutron.server(front, name=name)
        for name in (f"ovn-lb-vip-{orphan.id}", f"ovn-lb-hm-{front.id}")
    ]

    assert cloud.sync("--delete-orphans").code == 0

    assert cloud.ovn.rows() == []
    assert {port.id for port in (own, *lookalikes)} <= set(neutron.ports)


def test_an_orphan_port_that_another_load_balancer_has_taken_is_kept(cloud, api, ovn, back, orphan):
    """A user who retries a creation at a fixed address finds the port, and may pass it on."""
    ovn.erase(orphan)
    heir = api.create_lb(back, vip_port_id=orphan.vip_port_id)

    run = cloud.sync("--delete-orphans")

    assert (run.code, heir.vip_port_id in cloud.neutron.ports) == (0, True)
    assert heir.vip_port_id not in run.out


def test_absence_from_a_list_proves_nothing(cloud, api, front):
    lb = api.create_lb(front, service(cloud.neutron.server(front), monitor={}))
    _age_ports(cloud.neutron)
    before = _holdings(cloud)

    cloud.octavia_rest.unlisted = {lb.id}
    cloud.sync("--delete-orphans")
    assert _holdings(cloud) == before

    cloud.sections["service_auth"] = config.password(cloud.keystone, "ordinary")
    cloud.sync("--delete-orphans")
    assert _holdings(cloud) == before


@pytest.mark.parametrize("own_port", [False, True], ids=["new port", "old port of the user"])
def test_create_in_flight_is_no_orphan(cloud, api, ovn, front, own_port):
    server = cloud.neutron.server(front)
    fields = {}
    if own_port:
        own = cloud.neutron.server(front, name="mine", device_owner="", device_id="")
        fields["vip_port_id"] = own.id
    runs = []

    def sync_during_the_commit():
        act_early()
        wait.until(ovn.rows)
        runs.append(cloud.start_sync("--delete-orphans", operation_timeout=2))
        wait.until(lambda: cloud.is_done_or_waiting(runs[0]))

    slow = api.but(before_commit=sync_during_the_commit)
    lb = slow.create_lb(front, service(server, monitor={}), **fields)

    assert runs[0].finish().code == 0
    assert cloud.octavia.provisioning(lb) == {"ACTIVE"}
    assert lb.vip_port_id in cloud.neutron.ports
    assert ovn.row(lb).ip_port_mappings == mappings(*cloud.probe_ports(), server)


def test_audit_never_deletes_orphans(cloud, api, ovn, front, orphan):
    lb = api.create_lb(front, service())
    before = _holdings(cloud)
    cloud.start_agent(audit="repair", audit_interval=1)

    # Two repairs take two audits, so one has run to its end.
    for _ in range(2):
        ovn.erase(lb)
        wait.until(lambda: ovn.rows(lb))

    assert _holdings(cloud) == before
