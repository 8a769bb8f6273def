"""Octavia's REST API, and the driver agent's status and get sockets."""

import time
import uuid
from datetime import datetime, timedelta, timezone

import pytest

from ovn_lb_provider.clients import rest
from ovn_lb_provider.clients.octavia import Octavia
from ovn_lb_provider.clients.sockets import Rejected, Sockets
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.diagnose.checks.permissions import denied_by_octavia
from ovn_lb_provider.model.refs import Kind, Operating, Ref
from ovn_lb_provider.model.status import Provisioning, Status

_SECONDS = 60
_ACTIVE, _ERROR, _DELETED = (
    Status(each, None) for each in (Provisioning.ACTIVE, Provisioning.ERROR, Provisioning.DELETED)
)


def _soon():
    return Deadline(_SECONDS)


def _client(site, role="admin"):
    return Octavia(site.conf(role), _SECONDS)


def _unknown(kind):
    return Ref(kind, str(uuid.uuid4()))


def _page(octavia, **query):
    """The ids, and the link to the next page."""
    answer = octavia.service.call("GET", "/loadbalancers", _soon(), **query)
    links = {link["rel"]: link["href"] for link in answer.get("loadbalancers_links") or ()}
    return [lb["id"] for lb in answer["loadbalancers"]], links.get("next")


def _refusal(octavia, path, **query):
    with pytest.raises(rest.Refused) as raised:
        octavia.service.call("GET", path, _soon(), **query)
    return raised.value


def _provisioning(site, lb):
    statuses = _client(site).status_tree(lb.id, _soon()).statuses
    return {ref.id: status.provisioning for ref, status in statuses.items()}


class TestOctaviaApi:
    def test_filters_match_exactly_and_deleted_ones_are_never_listed(self, site):
        octavia, kept, gone = _client(site), site.balancer(), site.balancer()
        site.delete(gone)

        assert _page(octavia, id=kept.id, provider="ovn", provisioning_status="ACTIVE")[0] == [
            kept.id
        ]
        assert _page(octavia, id=kept.id, provisioning_status="PENDING_UPDATE")[0] == []
        assert _page(octavia, id=kept.id, provider="ov")[0] == []
        assert _page(octavia, id=gone.id)[0] == []
        refusal = _refusal(octavia, f"/loadbalancers/{gone.id}")
        assert (refusal.status, refusal.details.endswith(f"{gone.id} not found.")) == (404, True)

    def test_the_next_link_forgets_the_filters(self, site):
        octavia, ids = _client(site), {site.balancer().id for _ in range(2)}

        first, link = _page(octavia, provider="ovn", limit=1)

        assert link.endswith(f"?limit=1&marker={first[0]}")
        assert _page(octavia, limit=1, marker=first[0])[0] not in ([], first)
        assert _refusal(octavia, "/loadbalancers", marker=str(uuid.uuid4())).status == 400
        assert ids <= octavia.balancers(_soon(), limit=1).keys()

    def test_the_latest_changes_are_listed_first(self, site):
        octavia, changed, still = _client(site), site.balancer(), site.balancer()
        time.sleep(2)  # stamps are whole seconds, which a database may round up
        since = datetime.now(timezone.utc) - timedelta(seconds=1)
        Sockets(site.conf("admin")).send({Ref(Kind.BALANCER, changed.id): _ACTIVE})

        found = octavia.changed_since(since, _soon())

        assert (changed.id in found, still.id in found) == (True, False)
        query = {"sort": "updated_at:desc", "limit": 1}
        assert {changed.id, still.id} <= octavia.balancers(_soon(), **query).keys()

    @pytest.mark.slow
    def test_without_sorting_the_marker_is_ignored_and_a_limit_of_0_gives_all(self, site):
        octavia, ids = _client(site), {site.balancer().id for _ in range(2)}

        with site.octavia_without("allow_sorting"):
            first, _ = _page(octavia, limit=1)
            assert _page(octavia, limit=1, marker=first[0])[0] == first
            assert ids <= set(_page(octavia, limit=0)[0])
            assert ids <= octavia.balancers(_soon(), limit=1).keys()

    @pytest.mark.slow
    def test_without_pagination_one_answer_has_all(self, site):
        ids = {site.balancer().id for _ in range(2)}

        with site.octavia_without("allow_pagination"):
            listed, link = _page(_client(site), limit=1)

        assert (ids - set(listed), link) == (set(), None)

    def test_the_status_tree_lacks_a_pool_that_no_listener_uses(self, site):
        lb = site.balancer()

        tree = _client(site).service.get(f"/loadbalancers/{lb.id}/status", _soon())

        (listener,) = tree["loadbalancer"]["listeners"]
        assert [pool["id"] for pool in listener["pools"]] == [lb.pool]
        assert _provisioning(site, lb).keys() == {lb.id, lb.listener, lb.pool, lb.spare_pool}

    def test_a_list_is_cut_to_an_ordinary_users_project_in_silence(self, site):
        lb, ordinary = site.balancer(), _client(site, "ordinary")

        assert ordinary.balancers(_soon()) == {}
        assert not ordinary.sees_all_projects(_soon())
        assert _refusal(ordinary, f"/loadbalancers/{lb.id}").status == 403
        assert denied_by_octavia(_client(site), _soon()) == []

    def test_the_service_role_reads_nothing(self, site):
        refusal = _refusal(_client(site, "service"), "/loadbalancers")
        assert (refusal.status, refusal.details) == (
            403,
            "Policy does not allow this request to be performed.",
        )


class TestSockets:
    @pytest.fixture
    def sockets(self, site):
        return Sockets(site.conf("admin"))

    def test_the_graph_has_every_pool_and_no_status(self, site, sockets):
        lb = site.balancer()

        graph = sockets.balancer(lb.id)

        assert {pool["pool_id"] for pool in graph["pools"]} == {lb.pool, lb.spare_pool}
        assert [pool["members"] for pool in graph["pools"]] == [[], []]
        assert [each["default_pool_id"] for each in graph["listeners"]] == [lb.pool]
        assert (graph["vip_subnet_id"], graph["project_id"]) == (site.subnet.id, site.project_id)
        assert not {"provisioning_status", "operating_status", "provider"} & graph.keys()

    def test_an_unknown_or_deleted_load_balancer_has_no_graph(self, site, sockets):
        lb = site.balancer()
        site.delete(lb)
        assert (sockets.balancer(lb.id), sockets.balancer(str(uuid.uuid4()))) == (None, None)

    def test_unknown_objects_are_passed_over(self, site, sockets):
        lb = site.balancer()
        children = [kind for kind in Kind if kind is not Kind.BALANCER]

        sockets.send(
            {_unknown(kind): _ACTIVE for kind in Kind if kind is not Kind.LISTENER}
            | {_unknown(kind): _DELETED for kind in children}
            | {Ref(Kind.BALANCER, lb.id): _ERROR}
        )

        assert _provisioning(site, lb)[lb.id] == "ERROR"

    def test_an_unknown_listener_stops_a_message_after_its_pools(self, site, sockets):
        lb, listener = site.balancer(), _unknown(Kind.LISTENER)
        report = dict.fromkeys(
            [Ref(Kind.BALANCER, lb.id), listener, Ref(Kind.POOL, lb.pool)], _ERROR
        )

        with pytest.raises(Rejected) as raised:
            sockets.send(report)

        statuses = _provisioning(site, lb)
        assert (raised.value.ref, statuses[lb.pool], statuses[lb.id]) == (
            listener,
            "ERROR",
            "ACTIVE",
        )

    def test_a_load_balancer_that_never_was_cannot_be_deleted(self, sockets):
        with pytest.raises(Rejected):
            sockets.send({_unknown(Kind.BALANCER): _DELETED})

    def test_an_operating_status_alone_leaves_the_provisioning_status(self, site, sockets):
        lb = site.balancer()
        sockets.send({Ref(Kind.POOL, lb.pool): _ERROR})

        sockets.send({Ref(Kind.POOL, lb.pool): Status(None, Operating.DEGRADED)})

        assert _provisioning(site, lb)[lb.pool] == "ERROR"

    def test_a_late_status_revives_a_deleted_load_balancer(self, site, sockets):
        lb = site.balancer()
        site.delete(lb)
        ref = Ref(Kind.BALANCER, lb.id)

        sockets.send({ref: _ACTIVE})
        try:
            assert _client(site).revision(lb.id, _soon()).provisioning == "ACTIVE"
        finally:
            sockets.send({ref: _DELETED})

        sockets.send({ref: _DELETED})
        assert _client(site).revision(lb.id, _soon()) is None
