"""Octavia calls the driver before it commits. What it then rolls back leaves no effect."""

import re
import time
from types import SimpleNamespace

import pytest
import sqlalchemy
from octavia_lib.api.drivers import exceptions

from .harness import octavia_session, wait
from .harness.calls import CALLS, scene
from .harness.layout import at, backends
from .harness.octavia_models import service

# Long enough for a provider that does not wait for the commit to have acted.
MOMENT = 0.3


class CommitError(Exception):
    pass


def fail_to_commit(*_arguments):
    time.sleep(MOMENT)
    raise CommitError


def _rows(ovn, name):
    """Without the order of members, which a repair need not restore."""
    return {
        protocol: row
        | {
            column: {
                key: sorted(re.findall(r"[\w.:-]+", text)) for key, text in row[column].items()
            }
            for column in ("vips", "external_ids")
        }
        for protocol, row in ovn.snapshot(SimpleNamespace(id=name)).items()
    }


def state(cloud):
    def look():
        try:
            return {name: _rows(cloud.ovn, name) for name in {r.name for r in cloud.ovn.rows()}}
        except AssertionError as changed_meanwhile:
            return changed_meanwhile

    return {
        "rows": wait.until(look, lambda seen: isinstance(seen, dict)),
        "statuses": {
            id: (record["kind"], record["provisioning_status"], record["operating_status"])
            for id, record in cloud.octavia.view().items()
        },
        "ports": cloud.provider_ports(),
        "VIP ports": {port["id"] for port in cloud.neutron.named("ovn-lb-vip-")},
    }


@pytest.mark.parametrize("call", CALLS)
def test_a_rolled_back_call_leaves_no_effect(cloud, api, ovn, call):
    made = scene(cloud)
    before, writes, messages = state(cloud), ovn.writes(), len(cloud.sockets.messages)

    with pytest.raises(CommitError):
        CALLS[call](api.but(before_commit=fail_to_commit), made)

    wait.quiet(lambda: state(cloud), MOMENT)
    wait.becomes(lambda: state(cloud), before, timeout=15)
    reported = {record.get("provisioning_status") for record in cloud.sockets.records(messages)}
    assert (ovn.writes(), reported) == (writes, set())

    # The user tries again, and this time it works.
    CALLS[call](api, made)
    assert {status for _, status, _ in state(cloud)["statuses"].values()} <= {"ACTIVE", "DELETED"}
    assert state(cloud)["rows"] != before["rows"]


@pytest.mark.parametrize("own_port", [False, True], ids=["our port", "the user's port"])
@pytest.mark.parametrize("moment", ["validation", "commit"])
def test_a_rolled_back_create_gives_back_its_vip_ports(
    cloud, api, neutron, front, front6, moment, own_port
):
    cloud.configure(operation_timeout=2, request_timeout=2)
    own = neutron.server(front, name="mine", device_owner="", device_id="")
    fields = {"vip_port_id": own.id} if own_port else {"additional": [front6]}
    ports = {port["id"]: port for port in neutron.named("")}
    driver = api.driver()
    if moment == "validation":  # of the children, or of the quota: the driver hears no more
        driver.loadbalancer_create = fail_to_commit

    with pytest.raises(CommitError):
        api.but(driver=lambda: driver, before_commit=fail_to_commit).create_lb(front, **fields)

    assert cloud.neutron_api.count("POST") == (0 if own_port else 2)

    def remains():
        return {port["id"]: port for port in neutron.named("")}, cloud.ovn.rows()

    wait.becomes(remains, (ports, []), timeout=15)
    wait.stays(remains, (ports, []), MOMENT)


@pytest.mark.parametrize("call", CALLS)
def test_a_call_outside_a_transaction_is_refused(cloud, api, call):
    made = scene(cloud)
    before = state(cloud)

    with pytest.raises(exceptions.DriverError) as raised:
        CALLS[call](api.but(session=False), made)

    assert "outside a database transaction" in raised.value.operator_fault_string
    wait.stays(lambda: state(cloud), before, 0.1)


def test_a_commit_that_only_seems_to_fail_keeps_its_vip_port(cloud, front):
    def lose_the_answer():
        connection = octavia_session.current().session.connection()
        sqlalchemy.event.listen(connection, "commit", fail_to_commit)

    with pytest.raises(CommitError):
        cloud.api.but(before_commit=lose_the_answer).create_lb(front)

    (id,) = cloud.octavia.view()
    wait.until(lambda: cloud.sockets.gets)
    wait.stays(cloud.provider_ports, [f"ovn-lb-vip-{id}"], MOMENT)


def test_a_deadlock_in_our_own_query_fails_the_call(cloud, ovn, front):
    """The server has then rolled the call back, and Octavia would commit nothing."""
    first, second = cloud.neutron.servers(front, 2)
    lb = cloud.api.create_lb(front, service(first))

    def deadlock(_connection, _cursor, statement, *_):
        if statement.startswith("SELECT listener.id"):
            raise CommitError

    sqlalchemy.event.listen(sqlalchemy.engine.Engine, "before_cursor_execute", deadlock)
    try:
        with pytest.raises(exceptions.DriverError):
            cloud.api.create_member(lb.pools[0], second)
    finally:
        sqlalchemy.event.remove(sqlalchemy.engine.Engine, "before_cursor_execute", deadlock)

    wait.stays(lambda: ovn.vips(lb), {at(lb.vip_address): backends(first)}, MOMENT)


def test_a_slow_commit_is_not_taken_for_a_rollback(cloud, api, ovn, front):
    cloud.configure(operation_timeout=6, request_timeout=1)
    first, second = cloud.neutron.servers(front, 2)
    slow = api.but(before_commit=lambda: time.sleep(1.5))

    lb = slow.create_lb(front, service(first))
    slow.create_member(lb.pools[0], second)

    assert cloud.octavia.provisioning(lb) == {"ACTIVE"}
    wait.stays(lambda: ovn.vips(lb), {at(lb.vip_address): backends(first, second)})
    assert cloud.provider_ports() == [f"ovn-lb-vip-{lb.id}"]


def test_undoing_a_rolled_back_call_spares_the_next_one(cloud, api, ovn, front):
    first, second, third = cloud.neutron.servers(front, 3)
    lb = api.create_lb(front, service(first))

    with pytest.raises(CommitError):
        api.but(before_commit=fail_to_commit).create_member(lb.pools[0], second)
    api.create_member(lb.pools[0], third)

    expected = {at(lb.vip_address): backends(first, third)}
    wait.becomes(lambda: ovn.vips(lb), expected, timeout=15)
    wait.stays(lambda: ovn.vips(lb), expected)
    assert cloud.octavia.provisioning(lb) == {"ACTIVE"}
