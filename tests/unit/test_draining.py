"""The end of a drain, which takes the member's routers along."""

from dataclasses import replace

from ovn_lb_provider.model.calls import Call
from ovn_lb_provider.model.changes import Remove
from ovn_lb_provider.model.refs import Kind, Ref

from .builders import balancer, build, cloud, listener, member, plug, pool, step

AROUND = cloud(plug("R1", "a"), plug("R1", "b"), plug("R2", "b"), plug("R2", "c"), drain_timeout=9)


def test_a_drain_ends_only_in_a_plan_that_can_detach_its_routers():
    rows = build(balancer(listener("l", "p"), pool("p", member("m", "10.1.0.9", "b"))), AROUND)
    deletion = Remove(call=Call.MEMBER_DELETE, ref=Ref(Kind.MEMBER, "m"), pool_id="p")
    rows = step(rows, deletion, AROUND)
    assert [row.routers for row in rows] == [{"neutron-R1", "neutron-R2"}] * 2

    rows = step(rows, environment=replace(AROUND, topology=None), now=9)
    (row,) = step(rows, environment=AROUND, now=9)

    assert (row.routers, row.vips) == ({"neutron-R1"}, {})
