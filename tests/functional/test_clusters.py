"""NB and SB as production runs them: Raft clusters, over TLS, each with a CA of its own."""

import contextlib
import json
import tempfile
from pathlib import Path

import pytest

from ovn_lb_provider.ovsdb.northbound import Northbound

from .harness import ovsdb, raft, upgrades, wait
from .harness.layout import at, backends
from .harness.octavia_models import service
from .harness.ovn import Ovn
from .harness.replicas import opened


@pytest.fixture(scope="module")
def clusters(shared_ovn):
    """``shared_ovn`` is there for the environment that it gives to child processes."""
    with tempfile.TemporaryDirectory(prefix="ovn-lb-") as name, contextlib.ExitStack() as stack:
        databases = [raft.Cluster(Path(name), "nb", ["127.0.0.1"] * 3)]
        databases.append(raft.Cluster(Path(name), "sb", ["::1"] * 3))
        for database in databases:
            stack.callback(database.stop)
            database.start()
        yield stack.enter_context(contextlib.closing(Ovn(Path(name), databases=databases)))


@pytest.fixture
def ovn(clusters):
    clusters.nb.start()
    clusters.sb.start()
    clusters.wipe()
    return clusters


@pytest.fixture
def cloud(cloud, ovn):
    cloud.sections["ovn"] = ovn.nb.options | ovn.sb.options
    cloud.configure()
    return cloud


@pytest.mark.parametrize("moment", ["before", "after"])
def test_leader_dying_in_a_write_loses_and_doubles_nothing(cloud, api, ovn, front, back, moment):
    """Dying after it has passed a write on, a leader leaves it committed and unanswered."""
    old, new = cloud.neutron.server(front), cloud.neutron.server(back)
    apis = [api.but(driver=cloud.start_worker().driver) for _ in range(2)]
    balancers = [apis[n % 2].create_lb(front, service(old)) for n in range(8)]
    growing, forking = balancers[:4], balancers[4:]
    leader = ovn.nb.leader()

    # With northd paused, the next write is the provider's. Each of these inserts a row.
    with ovn.northd_paused():
        leader.die_in_next_write(moment)
        for number, lb in enumerate(forking):
            apis[number % 2].but(wait=False).create_pool(lb, protocol="UDP")
        wait.until(lambda: not leader.is_running())
    for number, lb in enumerate(growing):
        apis[number % 2].but(wait=False).create_member(lb.pools[0], new)

    for lb in balancers:
        api.settle(lb.id)
        assert cloud.octavia.provisioning(lb) == {"ACTIVE"}
    for lb in forking:
        assert sorted(row.protocol for row in ovn.rows(lb)) == ["tcp", "udp"]
        assert sum(key.startswith("pool_") for key in ovn.row(lb, "udp").external_ids) == 1
        assert ovn.attachments(lb, "udp") == {front.nb_name}
    for lb in growing:
        assert ovn.vips(lb) == {at(lb.vip_address): backends(old, new)}
        assert ovn.json_key(lb, "ls_refs") == {front.nb_name: 2, back.nb_name: 1}


@pytest.mark.slow
def test_agent_follows_each_leader_with_that_database_s_certificate(cloud, api, ovn, front, router):
    server = cloud.neutron.server(front)
    lb = api.create_lb(front, service(server, monitor={}))
    cloud.start_agent()
    ovn.set_health("offline", server)
    wait.becomes(lambda: cloud.octavia.status(lb), "ACTIVE/ERROR")

    ovn.nb.leader().kill()
    ovn.sb.leader().kill()

    fip = cloud.routing.associate(router, lb.vip_port_id)
    ovn.set_health("online", server)
    wait.becomes(lambda: set(ovn.vips(lb)), {at(lb.vip_address), at(fip.address)})
    wait.becomes(lambda: cloud.octavia.status(lb), "ACTIVE/ONLINE")
    api.delete(lb)
    assert (cloud.octavia.status(lb), ovn.rows()) == ("DELETED", [])


def test_leader_that_falls_silent_is_left_for_the_next(cloud, api, ovn, front):
    cloud.configure(ovsdb_probe_interval=1000)
    first, second = cloud.neutron.servers(front, 2)
    lb = api.create_lb(front, service(first))

    ovn.nb.leader().freeze()
    api.create_member(lb.pools[0], second)

    assert cloud.octavia.provisioning(lb) == {"ACTIVE"}
    assert ovn.vips(lb) == {at(lb.vip_address): backends(first, second)}


def test_worker_starts_while_the_first_listed_server_is_dead(cloud, api, ovn, front):
    follower = next(server for server in ovn.nb.servers if server.role() == "follower")
    others = [server.remote for server in ovn.nb.servers if server is not follower]
    follower.kill()
    cloud.configure(ovn_nb_connection=",".join([follower.remote, *others]))

    lb = api.create_lb(front)

    assert (cloud.octavia.status(lb), len(ovn.rows(lb))) == ("ACTIVE/ONLINE", 1)


@pytest.mark.parametrize("wrong", [["ca_cert"], ["private_key", "certificate"]])
def test_files_of_the_other_database_get_no_session(cloud, api, ovn, front, wrong):
    theirs = ovn.sb.authority.options("nb")
    cloud.configure(operation_timeout=1, **{f"ovn_nb_{x}": theirs[f"ovn_nb_{x}"] for x in wrong})

    lb = api.create_lb(front)

    assert (cloud.octavia.provisioning(lb), ovn.rows()) == ({"ERROR"}, [])


@pytest.mark.slow
def test_clusters_rebuilt_from_a_backup_are_joined_and_their_gaps_named(cloud, api, ovn, front):
    first, second = cloud.neutron.servers(front, 2)
    kept, grown = (api.create_lb(front, service(first, monitor={})) for _ in range(2))
    backups = [database.backup() for database in (ovn.nb, ovn.sb)]
    agent = cloud.start_agent(audit="off", operation_timeout=20)
    added, lost = api.create_member(grown.pools[0], second), api.create_lb(front)
    wait.until(lambda: "Connected to the Southbound" in agent.log())

    for database, backup in zip((ovn.nb, ovn.sb), backups, strict=True):
        database.rebuild(backup)
    ovn.restart_northd()

    wait.until(lambda: "Audited 3 load balancers" in agent.log())
    audit = agent.log().partition("has been rebuilt")[2]
    assert [each.id in audit for each in (kept, added, lost)] == [False, True, True]
    api.create_member(kept.pools[0], second)
    ovn.set_health("online", first, second)
    wait.becomes(lambda: ovn.vips(kept), {at(kept.vip_address): backends(first, second)})
    ovn.set_health("offline", second)
    wait.becomes(lambda: cloud.octavia.status(kept), "ACTIVE/DEGRADED")


def _reconnect(ovn, nb, *meanwhile):
    states = []
    nb.on_state = lambda: states.append(nb.connected)
    with nb.reading():
        ovsdb.rpc(ovn.nb.leader().control, "ovsdb-server/reconnect")
        ovn.nb.transact(*meanwhile)
    wait.until(lambda: states[-1:] == [True])


@pytest.mark.slow
def test_changes_missed_in_an_outage_are_applied_once(ovn):
    with opened(Northbound, *ovn.nb.remote.split(",")) as nb:
        ovn.nb.transact(ovsdb.insert("Load_Balancer", {"name": "lb"}))
        wait.until(lambda: nb.read("lb"))

        _reconnect(ovn, nb, ovsdb.add("Load_Balancer", "options", {"a": "b"}, name="lb"))
        _reconnect(ovn, nb)

        assert nb.read("lb")[0].options == {"a": "b"}


def test_cluster_is_converted_under_a_replica(ovn, tmp_path):
    installed = json.loads((ovsdb.SCHEMAS / "ovn-nb.ovsschema").read_text())
    with opened(Northbound, *ovn.nb.remote.split(",")) as nb:
        for version in ("99.0.0", installed["version"]):
            (tmp_path / "schema").write_text(json.dumps(installed | {"version": version}))
            upgrades.run("ovsdb-client", "convert", ovn.nb.remote, tmp_path / "schema")
            wait.becomes(lambda: nb.schema["version"], version)

        ovn.nb.transact(ovsdb.insert("Load_Balancer", {"name": "lb"}))

        wait.until(lambda: nb.connected and nb.read("lb"))
