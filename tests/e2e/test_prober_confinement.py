"""What a tenant's monitors and members cannot make a prober do. All servers are the tests' own."""

import json
from pathlib import Path

import pytest

from tests.e2e.probed import flavor, prober_ports, service, webs
from tests.e2e.world import reaches, shows, status
from tools.lib.client import ApiError, Cloud, eventually, ovsdb, stays
from tools.lib.client.web import HTTP, Web
from tools.lib.sandbox import probers, services
from tools.lib.sandbox.shell import output

__all__ = ["flavor", "webs"]


def test_a_flood_a_drip_and_a_redirect_fail_only_their_member(cloud, world, flavor, webs):
    bad, good, elsewhere = webs
    lb = cloud.load_balancer(world.front.v4, service("web", bad.vm, good.vm), flavor_id=flavor)

    for how in "flood", "drip", f"redirect http://{elsewhere.vm.address()}:{HTTP}/":
        bad.answer("200")
        shows(lb, {"web/web1": "ONLINE"})
        bad.answer(how)
        shows(lb, {"web/web1": "ERROR", "web/web2": "ONLINE"})

    assert "302 from /" in status("show", lb.id).stdout
    assert elsewhere.requests() == []


@pytest.mark.slow
def test_line_breaks_are_refused_by_the_api_and_by_the_prober(cloud, world, flavor, webs):
    lb = cloud.load_balancer(world.front.v4, service("web", world.web1), flavor_id=flavor)
    shows(lb, {"web/web1": "ONLINE"})
    for fields in (
        {"url_path": "/a\r\nX: y"},
        {"url_path": "/a\x1b[2J"},
        {"http_version": 1.1, "domain_name": "a.example\n"},
    ):
        with pytest.raises(ApiError, match=r": (400|501) "):
            lb.update("web/monitor", **fields)

    (row,) = ovsdb.rows(lb.id)
    requests = json.loads(row["external_ids"]["ovn-lb-provider:requests"])
    requests[lb.id_of("web")]["url_path"] = "/a HTTP/1.0\r\nX: y"
    entry = f"external_ids:'ovn-lb-provider:requests'={json.dumps(json.dumps(requests))}"
    output("ovn-nbctl", "set", "Load_Balancer", row["_uuid"], entry.replace("'", '"', 2))

    stays(lambda: any("X: y" in text for _, text in webs[0].requests()), False, 4)
    assert "url_path cannot be used" in status("show", lb.id).stdout


@pytest.mark.slow
def test_two_projects_with_the_same_addresses_get_their_own_verdicts(cloud, world, flavor, webs):
    neighbour = Cloud("neighbour")
    network = neighbour.network("same", world.front.v4.cidr)
    twin = neighbour.vm("twin", network, world.web1.address())
    try:
        with Web(twin) as theirs:
            theirs.answer("503")
            mine = service("web", world.web1, url_path="/mine")
            lb = cloud.load_balancer(world.front.v4, mine, flavor_id=flavor)
            other = service("web", twin, url_path="/theirs")
            other_lb = neighbour.load_balancer(network.v4, other, flavor_id=flavor)

            shows(lb, {"web/web1": "ONLINE"})
            shows(other_lb, {"web/twin": "ERROR"})
            reaches(lb.vip, world.web1, source=world.near)
            assert {text.split()[1] for _, text in webs[0].requests()} == {"/mine"}
            assert {text.split()[1] for _, text in theirs.requests()} == {"/theirs"}
    finally:
        neighbour.clean_up()
        twin.unplug()


@pytest.mark.slow
def test_on_a_shared_subnet_only_the_projects_own_ports_are_probed(cloud, flavor):
    landlord = Cloud("landlord")
    network = landlord.network("shared", "10.0.9.0/24")
    landlord.share(network, cloud)
    own, foreign = cloud.vm("lodger", network), landlord.vm("owner", network)
    with Web(own), Web(foreign) as theirs:
        with pytest.raises(ApiError, match=r"501 .* belongs to another project"):
            cloud.load_balancer(network.v4, service("web", own, foreign), flavor_id=flavor)
        lb = cloud.load_balancer(network.v4, service("web", own), flavor_id=flavor)
        shows(lb, {"web/lodger": "ONLINE"})

        assert {port["project_id"] for port in prober_ports(cloud, network)} == {cloud.project_id}
        for host in probers.HOSTS:
            pid = services.process_group(probers.service(host))
            eventually(lambda pid=pid: _routes(pid), {own.address()})
        assert theirs.requests() == []
    for vm in own, foreign:
        vm.unplug()


def _routes(pid):
    """The IPv4 destinations in the namespaces of a prober's ports."""
    host = Path(f"/proc/{pid}/ns/net").readlink()
    files = [x for x in Path(f"/proc/{pid}/fd").iterdir() if _is_other_namespace(x, host)]
    tables = (json.loads(output("nsenter", f"--net={x}", "ip", "-j", "route")) for x in files)
    return {route["dst"] for table in tables for route in table}


def _is_other_namespace(file, host):
    try:
        return str(file.readlink()).startswith("net:") and file.readlink() != host
    except FileNotFoundError:  # a probe's socket
        return False


def test_the_process_that_reads_answers_has_no_privileges_files_or_network(flavor):
    for host in probers.HOSTS:
        pid = services.process_group(probers.service(host))
        worker = Path("/proc", output("pgrep", "--parent", pid, "--full", "prober.worker"))
        state = dict(line.split(":", 1) for line in (worker / "status").read_text().splitlines())

        assert set(state["Uid"].split()) == {"65534"}
        assert (int(state["CapPrm"], 16), state["NoNewPrivs"].strip()) == (0, "1")
        assert str((worker / "root").readlink()).endswith("(deleted)")
        devices = output("nsenter", f"--net={worker}/ns/net", "ip", "-j", "link", "show", "up")
        assert not any(json.loads(devices))
