"""Something for each actor to do: driver calls, the agent, recovery, the audit and sync.

A story is a context manager. It takes a cloud with a ``scene`` in it, prepares what it needs, and
yields the ``Act`` that faults are aimed at. Every actor runs in this process, and starts with
empty caches.
"""

import contextlib
import itertools
import json
import socket
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

from octavia_lib.api.drivers import exceptions
from oslo_config import cfg

from ovn_lb_provider import agent, settings
from ovn_lb_provider.engine import Engine
from ovn_lb_provider.engine.meter import Meter
from ovn_lb_provider.errors import ProviderError
from ovn_lb_provider.repair import sync
from ovn_lb_provider.repair.audit import Audit
from ovn_lb_provider.repair.records import Records
from ovn_lb_provider.repair.recovery import Recovery

from . import activity, traffic, wait
from .calls import CALLS, leaving
from .layout import at
from .neutron import names
from .octavia_models import member, service
from .ovn import AGENT_LOCK

STORIES = {}


@dataclass
class Act:
    # Returns whether that was all. If not it is called again: a client repeats a call that was
    # refused, an operator a sync that failed, and the agent its periodic tasks.
    attempt: Callable[[], bool]
    # Whether the story has had its effect, which a run without faults must show.
    succeeded: Callable[[], bool]
    leaving: Sequence = ()  # see ``History.harm``
    # The longest pause, in seconds, before the actor takes a second look by itself.
    pause: float = 0.05


def scene(cloud):
    """Two load balancers behind a router, which share the probe port of their VIPs' subnet.

    ``lb`` has a floating IP, a monitored TCP pool on two networks, a plain UDP pool on a third,
    and a monitored pool without a listener. ``other`` has one monitored member.
    """
    neutron, api = cloud.neutron, cloud.api
    front, back, side = (neutron.network(f"10.0.{n}.0/24") for n in range(3))
    router = cloud.routing.router(front, back, side)
    cloud.routing.set_gateway(router, neutron.network("172.24.0.0/16", physical="public"))
    near, far, dns, spare, idle, lone = map(neutron.server, (front, back, side, side, front, front))
    lb = api.create_lb(
        front,
        service(near, far, monitor={}),
        service(dns, protocol="UDP"),
        service(idle, ports=[], monitor={}),
    )
    other = api.create_lb(front, service(lone, monitor={}))
    cloud.expose(lb, router)
    activity.wait_for_jobs()
    return SimpleNamespace(
        lb=lb,
        other=other,
        router=router,
        front=front,
        beside=neutron.subnet(front, "10.0.200.0/24"),
        back=back,
        side=side,
        near=near,
        far=far,
        spare=spare,
        idle=idle,
        lone=lone,
    )


def _story(name, **arguments):
    def register(function):
        STORIES[name] = partial(contextlib.contextmanager(function), **arguments)
        return function

    return register


def _once(action):
    def attempt():
        action()
        return True

    return attempt


def _all_final(cloud):
    statuses = {record["provisioning_status"] for record in cloud.octavia.view().values()}
    return statuses <= {"ACTIVE", "DELETED"}


# Driver calls


def _call(cloud, s, call):
    def attempt():
        try:
            CALLS[call](cloud.api.but(wait=False), s)
        except Exception as error:
            if type(error).__module__ != exceptions.__name__:
                raise
            return False
        return True

    yield Act(attempt, partial(_all_final, cloud), leaving(call, s.lb))


for _name in CALLS:
    _story(f"call: {_name}", call=_name)(_call)


@_story("call: create member after the rows were lost")
def _call_on_lost_rows(cloud, s):
    cloud.ovn.erase(s.lb)
    yield from _call(cloud, s, "create member")


# The agent

_SECOND_LOOK = 0.7


@contextlib.contextmanager
def _agent(cloud, s):
    """Yield a function that starts an agent, over members that all pass their probes."""
    cloud.ovn.bind(s.idle, s.spare)
    cloud.ovn.set_health("online", s.near, s.far, s.lone)
    # Recovery has stories of its own, and its polls would never let the agent rest.
    cfg.CONF.set_override("recovery", False, "ovn")
    stop = threading.Event()
    thread = threading.Thread(target=agent.run, args=(stop,))
    try:
        yield thread.start
    finally:
        stop.set()
        if thread.ident:
            thread.join()


@contextlib.contextmanager
def _agent_at_rest(cloud, s):
    with _agent(cloud, s) as start:
        start()
        wait.until(lambda: cloud.compared() >= {s.lb.id, s.other.id})
        activity.wait_for_rest(cloud, _SECOND_LOOK)
        yield


def _far_has_failed(cloud, s):
    return cloud.octavia.health(*s.lb.members[:2], s.lb.pools[0]) == ["ONLINE", "ERROR", "DEGRADED"]


@_story("agent: start")
def _start(cloud, s):
    with _agent(cloud, s) as start:
        yield Act(_once(start), lambda: s.lb.id in cloud.compared(), pause=_SECOND_LOOK)


@_story("agent: lock takeover after a missed failure")
def _takeover(cloud, s):
    with _agent(cloud, s) as start, socket.socket(socket.AF_UNIX) as holder:
        holder.connect(cloud.ovn.nb.remote.removeprefix("unix:"))
        holder.sendall(json.dumps({"method": "lock", "params": [AGENT_LOCK], "id": 0}).encode())
        assert json.loads(holder.recv(4096))["result"]["locked"]
        cloud.ovn.set_health("offline", s.far)
        start()
        activity.wait_for_rest(cloud, _SECOND_LOOK)
        yield Act(_once(holder.close), partial(_far_has_failed, cloud, s), pause=_SECOND_LOOK)


@_story("agent: a member fails")
def _member_fails(cloud, s):
    with _agent_at_rest(cloud, s):
        fail = partial(cloud.ovn.set_health, "offline", s.far)
        yield Act(_once(fail), partial(_far_has_failed, cloud, s), pause=_SECOND_LOOK)


@_story("agent: a member's port turns up")
def _port_turns_up(cloud, s):
    address = str(s.side.block[99])
    cloud.api.create_member(s.lb.pools[0], SimpleNamespace(address=address, subnet_id=s.side.id))

    def boot():
        cloud.ovn.bind(cloud.neutron.server(s.side, address))

    def is_probed():
        return address in cloud.ovn.row(s.lb, "tcp").ip_port_mappings

    with _agent_at_rest(cloud, s):
        yield Act(_once(boot), is_probed, pause=_SECOND_LOOK)


@_story("agent: a probe port is deleted")
def _probe_port_deleted(cloud, s):
    name = f"ovn-lb-hm-{s.back.id}"
    port = SimpleNamespace(**cloud.neutron.named(name)[0])
    with _agent_at_rest(cloud, s):
        delete = partial(cloud.neutron.delete_port, port.id)
        yield Act(_once(delete), lambda: bool(cloud.neutron.named(name)), [port], _SECOND_LOOK)


@_story("agent: a router gains a subnet")
def _router_changes(cloud, s):
    later = cloud.neutron.network("10.0.9.0/24")

    def is_attached():
        return all(names(later) <= cloud.ovn.attachments(lb, "tcp") for lb in (s.lb, s.other))

    with _agent_at_rest(cloud, s):
        plug = partial(cloud.routing.plug, s.router, later)
        yield Act(_once(plug), is_attached, pause=_SECOND_LOOK)


@_story("agent: a VIP gets a floating IP")
def _floating_ip(cloud, s):
    with _agent_at_rest(cloud, s):
        associate = partial(cloud.routing.associate, s.router, s.other.vip_port_id)
        yield Act(_once(associate), lambda: len(cloud.ovn.vips(s.other)) == 2, pause=_SECOND_LOOK)


# Recovery and the audit, without the rest of the agent, which would mend what they get wrong


@contextlib.contextmanager
def _engine_with_the_lock():
    with contextlib.closing(Engine(cfg.CONF, watching=True)) as engine:
        engine.nb.want_lock(AGENT_LOCK)
        engine.start()
        wait.until(lambda: engine.nb.has_lock and engine.sb.connected)
        yield engine


def _periodic(task):
    def attempt():
        with contextlib.suppress(ProviderError):
            task()
        activity.wait_for_jobs()
        return False

    return attempt


class _TakeOverAtOnce(settings.Timing):
    takeover = per_member = 0


def _recovery(cloud, s, call):
    CALLS[call](cloud.dying_api, s)
    with _engine_with_the_lock() as engine:
        engine.timing = _TakeOverAtOnce(**vars(engine.timing))
        recovery = Recovery(engine, Meter())
        tasks = itertools.chain([recovery.start_over], itertools.repeat(recovery.poll))
        poll = _periodic(lambda: next(tasks)())
        yield Act(poll, partial(_all_final, cloud), leaving(call, s.lb))


for _name in ("create load balancer", "batch", "delete load balancer"):
    _story(f"recovery: {_name}", call=_name)(_recovery)


def _serves(cloud, lb, *servers):
    return traffic.serving(cloud.ovn, lb) == sorted(at(x.address, 8080) for x in servers)


@_story("audit: report", setting="report")
@_story("audit: repair", setting="repair")
def _audit(cloud, s, setting):
    cloud.ovn.erase(s.other)
    cfg.CONF.set_override("audit", setting, "ovn")
    with _engine_with_the_lock() as engine:
        meter = Meter()
        run = _periodic(partial(Audit(engine, meter, Records(engine)).run, longest_pause=0))
        served = [s.lone] if setting == "repair" else []
        yield Act(run, lambda: bool(meter.audit_differences) and _serves(cloud, s.other, *served))


# Sync


def _sync(**scope):
    try:
        return not sync.run_logged(cfg.CONF, sync.Scope(**scope)).failed
    except ProviderError:
        return False


@_story("sync: healthy rows")
def _sync_healthy(cloud, s):
    yield Act(_sync, lambda: cloud.compared() >= {s.lb.id, s.other.id})


@_story("sync: erased rows")
def _sync_erased(cloud, s):
    served = traffic.paths(cloud.ovn, s.lb)
    cloud.ovn.erase(s.lb)
    yield Act(_sync, lambda: traffic.paths(cloud.ovn, s.lb) == served)


@_story("sync: delete orphans")
def _sync_orphans(cloud, s):
    kept = cloud.provider_ports()
    orphan = cloud.api.create_lb(s.side, service(s.spare, member(s.near), monitor={}))
    activity.wait_for_jobs()
    cloud.octavia.write(orphan.id, provisioning_status="DELETED")
    for port in cloud.neutron.named("ovn-lb-"):
        cloud.neutron.update_port(port["id"], created_at="2020-01-01T00:00:00Z")
    yield Act(
        partial(_sync, delete_orphans=True),
        lambda: (cloud.ovn.rows(orphan), cloud.provider_ports()) == ([], kept),
        [orphan, *orphan.members],
    )
