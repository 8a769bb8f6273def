"""The ``ProviderDriver``: each call is either refused, or queued as one change of a load balancer.

A method checks its call with ``refusals`` (what OVN cannot do), ``no_effect`` (what OVN would
ignore) and ``limits`` (what is too large). The change runs after Octavia commits, and reports its
own statuses.

* ``given``: an object's fields, as a dict. In an update, ``asked`` has only the fields that were
  sent.
* ``call_context``: looks up the call's load balancer, if a check needs it.
* rows: the load balancer's rows in OVN's Northbound database.
* graph: the load balancer and all its children, as Octavia holds them.

Octavia builds a driver for every request and drops the provider for good if that fails at start-up.
Calls run inside Octavia's database transaction, so none waits long.
"""

from dataclasses import replace
from functools import partial
from typing import Any

from octavia_lib.api.drivers import provider_base
from oslo_config import cfg
from oslo_context import context

from ovn_lb_provider import engine
from ovn_lb_provider.clients import convert
from ovn_lb_provider.clients.convert import Fields, children, fields
from ovn_lb_provider.driver import (
    checks,
    dispatch,
    filters,
    limits,
    no_effect,
    refusals,
    startup,
    transaction,
)
from ovn_lb_provider.driver.context import Context, NewContext, PoolContext
from ovn_lb_provider.driver.errors import translated
from ovn_lb_provider.driver.vip_creation import VipCreation
from ovn_lb_provider.engine import modes
from ovn_lb_provider.logger import Logger
from ovn_lb_provider.model import changes
from ovn_lb_provider.model.calls import Call
from ovn_lb_provider.model.changes import Change
from ovn_lb_provider.model.features import HELP
from ovn_lb_provider.model.refs import Kind, Ref
from ovn_lb_provider.ports.vip_ports import Request
from ovn_lb_provider.repair import sync

# The fields of a member update that sets nothing but the weight.
_WEIGHT_ALONE = {"member_id", "pool_id", "project_id", "weight"}
_MAY_BE_UNSET = ("domain_name", "http_version")  # of a monitor


class OvnProviderDriver(provider_base.ProviderDriver):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        startup.connect()

    @translated()
    def create_vip_port(
        self,
        loadbalancer_id: str,
        project_id: str,
        vip_dictionary: dict[str, Any],
        additional_vip_dicts: list[dict[str, Any]] | None = None,
    ) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """Make the VIPs' Neutron ports. Returns the main VIP and the additional ones, as dicts.

        Each dict has the port's id and its address. A port that the user supplied is used as it is.
        """
        vip = vip_dictionary
        requests = [
            Request(
                vip["vip_network_id"],
                vip["vip_subnet_id"],
                vip.get("vip_address"),
                vip.get("vip_port_id"),
            ),
            *(
                Request(each["network_id"], each["subnet_id"], each.get("ip_address"))
                for each in additional_vip_dicts or ()
            ),
        ]
        main, *others = _vip_creation(loadbalancer_id, len(requests)).create(project_id, requests)
        additional = [
            {
                "port_id": each.port_id,
                "network_id": each.network_id,
                "subnet_id": each.subnet_id,
                "ip_address": each.address,
            }
            for each in others
        ]
        return vip | {"vip_port_id": main.port_id, "vip_address": main.address}, additional

    @translated()
    def loadbalancer_create(self, loadbalancer: Any) -> None:
        """Check the load balancer and all its children, and queue their creation.

        If the call fails, the VIP ports that ``create_vip_port`` made are deleted.
        """
        lb = fields(loadbalancer)
        id = lb["loadbalancer_id"]
        call_context = NewContext(engine.current(), lb)
        try:
            self._check_children(lb, call_context)
            limits.balancer(call_context, lb)
            no_effect.balancer(call_context, lb)
            balancer = call_context.admit()
            checks.probes(None, balancer)
            filters.check(engine.current(), None, balancer, ())
        except Exception:
            count = 1 + len(children(lb, "additional_vips"))
            _vip_creation(id, count).discard()
            raise
        pending = frozenset(balancer.refs())
        _submit(id, changes.Replace(call=Call.BALANCER_CREATE, graph=balancer, pending=pending))

    def _check_children(self, lb: Fields, call_context: Context) -> None:
        """Refuse a new load balancer if any of its children asks for what OVN cannot do."""
        for listener in children(lb, "listeners"):
            refusals.listener(listener, call_context)
            for policy in listener.get("l7policies") or ():
                self.l7policy_create(policy)  # the base class raises "not implemented"
        own_vips = call_context.vips
        for pool in children(lb, "pools"):
            checks.new_pool(pool, call_context)
            for member in children(pool, "members"):
                refusals.other_family(member, own_vips)

    @translated()
    def loadbalancer_update(self, old_loadbalancer: Any, new_loadbalancer: Any) -> None:
        """Queue the new admin state, which is the only field of the update that OVN acts on."""
        lb = fields(old_loadbalancer, new_loadbalancer)
        id = lb["loadbalancer_id"]
        old, asked = (
            fields(old_loadbalancer),
            fields(new_loadbalancer, transaction.withheld_fields()),
        )
        no_effect.update(_context(id), Ref(Kind.BALANCER, id), old, asked)
        _submit(id, changes.SetEnabled(id=id, enabled=convert.enabled(lb)))

    @translated()
    def loadbalancer_delete(self, loadbalancer: Any, cascade: bool = False) -> None:
        """Queue the deletion of the load balancer and its children, whatever ``cascade`` says."""
        lb = fields(loadbalancer)
        refs = {Ref(Kind.LISTENER, each["listener_id"]) for each in children(lb, "listeners")}
        refs |= {ref for pool in children(lb, "pools") for ref in convert.pool_refs(pool)}
        id = lb["loadbalancer_id"]
        _submit(id, changes.Remove(ref=Ref(Kind.BALANCER, id), children=frozenset(refs)))

    @translated()
    def loadbalancer_failover(self, loadbalancer_id: str) -> None:
        """Queue a rebuild of the rows from Octavia's data. Needs ``failover_as_repair``."""
        id = loadbalancer_id
        refusals.failover(_context(id).features)
        dispatch.submit(engine.current(), id, changes.Failover(id=id), _logger(id), modes.FAILOVER)

    @translated()
    def listener_create(self, listener: Any) -> None:
        given = fields(listener)
        call_context = _context(given["loadbalancer_id"])
        refusals.listener(given, call_context)
        no_effect.creation(call_context, Ref(Kind.LISTENER, given["listener_id"]), given)
        change = changes.PutListener(call=Call.LISTENER_CREATE, listener=convert.listener(given))
        limits.listener(call_context, change.listener)
        checks.allowed_cidrs(call_context, change)
        _submit(given["loadbalancer_id"], change)

    @translated()
    def listener_update(self, old_listener: Any, new_listener: Any) -> None:
        """Check and queue the update. Limits are checked only for another pool, or a new list."""
        given, states_cidrs = (
            fields(old_listener, new_listener),
            "allowed_cidrs" in fields(new_listener),
        )
        if not states_cidrs:
            given["allowed_cidrs"] = transaction.allowed_cidrs(given["listener_id"])
        call_context = _context(given["loadbalancer_id"])
        ref = Ref(Kind.LISTENER, given["listener_id"])
        checks.update(
            call_context, refusals.listener, ref, fields(old_listener), fields(new_listener)
        )
        listener = convert.listener(given)
        if listener.pool_id not in (None, fields(old_listener).get("default_pool_id")):
            limits.listener(call_context, listener)
        change = changes.PutListener(listener=listener, states_cidrs=states_cidrs)
        if states_cidrs:
            checks.allowed_cidrs(call_context, change)
        _submit(given["loadbalancer_id"], change)

    @translated()
    def listener_delete(self, listener: Any) -> None:
        given = fields(listener)
        ref = Ref(Kind.LISTENER, given["listener_id"])
        _submit(given["loadbalancer_id"], changes.Remove(call=Call.LISTENER_DELETE, ref=ref))

    @translated()
    def pool_create(self, pool: Any) -> None:
        given = fields(pool)
        call_context = PoolContext(engine.current(), given["pool_id"], given["loadbalancer_id"])
        checks.new_pool(given, call_context)
        for ref, each in convert.pool_objects(given):
            no_effect.creation(call_context, ref, each)
            if ref.kind is Kind.MONITOR:
                no_effect.monitor(call_context, each, given["protocol"])
        new = convert.pool(given, "")
        limits.new_pool(call_context, new, given.get("listener_id"))
        members = call_context.admit(children(given, "members"), refusals.CREATION)
        change = changes.PutPool(
            call=Call.POOL_CREATE_ON_LISTENER if given.get("listener_id") else Call.POOL_CREATE,
            pool=replace(new, members=members),
            pool_id=given["pool_id"],
            listener_id=given.get("listener_id"),
        )
        _check_probes_and_submit(call_context, change)

    @translated()
    def pool_update(self, old_pool: Any, new_pool: Any) -> None:
        """Check and queue the update of the pool's own settings. Its members and monitor stay.

        The affinity is None, for "keep it", unless the update names ``session_persistence``.
        """
        asked = fields(new_pool)
        given = fields(old_pool, asked, {"members": None, "healthmonitor": None})
        call_context = _context(given["loadbalancer_id"])
        checks.update(
            call_context, refusals.pool, Ref(Kind.POOL, given["pool_id"]), fields(old_pool), asked
        )
        affinity = convert.affinity(asked) if "session_persistence" in asked else None
        pool = replace(convert.pool(given, ""), affinity=affinity)
        if pool.affinity:
            limits.affinity(call_context, pool.id, pool.affinity)
        call = Call.POOL_UPDATE_OF_STATE if "admin_state_up" in asked else Call.POOL_UPDATE
        restates = _restates(fields(old_pool), asked, "lb_algorithm", "session_persistence")
        change = changes.PutPool(call=call, pool=pool, pool_id=pool.id, restates=restates)
        _submit(call_context.balancer_id, change)

    @translated()
    def pool_delete(self, pool: Any) -> None:
        given = fields(pool)
        id = given["pool_id"]
        change = changes.Remove(
            call=Call.POOL_DELETE,
            ref=Ref(Kind.POOL, id),
            pool_id=id,
            children=convert.pool_refs(given),
        )
        _submit(given["loadbalancer_id"], change)

    @translated()
    def member_create(self, member: Any) -> None:
        given = fields(member)
        call_context = PoolContext(engine.current(), given["pool_id"])
        refusals.monitor_options(given, call_context)
        no_effect.creation(call_context, Ref(Kind.MEMBER, given["member_id"]), given)
        surges = limits.members(call_context, given["pool_id"], [given])
        (admitted,) = call_context.admit([given], refusals.CREATION).values()
        change = changes.PutMember(
            call=Call.MEMBER_CREATE, pool_id=given["pool_id"], member=admitted, surges=surges
        )
        _check_probes_and_submit(call_context, change)

    @translated()
    def member_update(self, old_member: Any, new_member: Any) -> None:
        given = fields(old_member, new_member)
        call_context = PoolContext(engine.current(), given["pool_id"])
        id, old, asked = given["member_id"], fields(old_member), fields(new_member)
        checks.update(call_context, refusals.monitor_options, Ref(Kind.MEMBER, id), old, asked)
        # Octavia may hold a weight of 0 that ovn-octavia-provider ignored, and clients resend whole
        # objects. So 0 drains only if the weight was not 0 before, or if nothing else is sent.
        drains = asked.get("weight") == 0 and (convert.weight(old) or asked.keys() <= _WEIGHT_ALONE)
        # An update adds a member that the rows lack, such as one whose creation failed.
        surges = limits.members(call_context, given["pool_id"], [given])
        change = changes.PutMember(
            pool_id=given["pool_id"],
            member=call_context.revised(given),
            surges=surges,
            drained=frozenset([id] if drains else []),
            restates=_restates(old, asked, "weight", "backup", "monitor_address", "monitor_port"),
        )
        _check_probes_and_submit(call_context, change)

    @translated()
    def member_delete(self, member: Any) -> None:
        given = fields(member)
        call_context = PoolContext(engine.current(), given["pool_id"])
        change = changes.Remove(
            call=Call.MEMBER_DELETE,
            ref=Ref(Kind.MEMBER, given["member_id"]),
            pool_id=given["pool_id"],
        )
        _submit(call_context.balancer_id, change)

    @translated()
    def member_batch_update(self, pool_id: str, members: list[Any]) -> None:
        """Check and queue the replacement of the pool's members with ``members``.

        Octavia does not name the members that the batch drops, so they are read from its database.
        """
        listed = [fields(member) for member in members]
        call_context = PoolContext(engine.current(), pool_id)
        check = partial(refusals.monitor_options, text=refusals.BATCH_MONITOR)
        for given in listed:
            checks.update(call_context, check, Ref(Kind.MEMBER, given["member_id"]), {}, given)
        surges = limits.members(call_context, pool_id, listed, batch=True)
        admitted = call_context.admit(listed, refusals.BATCH_UPDATE)
        weightings = transaction.weightings(pool_id)
        change = changes.SetMembers(
            pool_id=pool_id,
            members=admitted,
            weightings=weightings,
            dropped=frozenset(weightings.keys() - admitted.keys()),
            drained=call_context.drained(admitted.values()),
            surges=surges,
        )
        _check_probes_and_submit(call_context, change)

    @translated()
    def health_monitor_create(self, healthmonitor: Any) -> None:
        given = fields(healthmonitor)
        call_context = PoolContext(engine.current(), given["pool_id"])
        checks.new_monitor(given, call_context)
        if pool := call_context.pool(given["pool_id"]):
            no_effect.monitor(call_context, given, pool.protocol)
        _put_monitor(call_context, given, Call.MONITOR_CREATE)

    @translated()
    def health_monitor_update(self, old_healthmonitor: Any, new_healthmonitor: Any) -> None:
        """Check and queue the update. A required field that is sent as None keeps its value."""
        sent = fields(new_healthmonitor)
        asked = {name: x for name, x in sent.items() if x is not None or name in _MAY_BE_UNSET}
        given = fields(old_healthmonitor, asked)
        call_context = PoolContext(engine.current(), given["pool_id"])
        pool = call_context.pool(given["pool_id"]) if convert.request(given) else None
        if pool and pool.monitor and not pool.by_prober:
            del given["type"]  # the rows have ignored it, so no prober's limit applies
        refusals.monitor_request(given)
        _put_monitor(call_context, given, Call.MONITOR_UPDATE)

    @translated()
    def health_monitor_delete(self, healthmonitor: Any) -> None:
        given = fields(healthmonitor)
        change = changes.Remove(
            call=Call.MONITOR_DELETE,
            ref=Ref(Kind.MONITOR, given["healthmonitor_id"]),
            pool_id=given["pool_id"],
        )
        _submit(PoolContext(engine.current(), given["pool_id"]).balancer_id, change)

    def get_supported_flavor_metadata(self) -> dict[str, str]:
        return dict(HELP)

    def validate_flavor(self, flavor_metadata: dict[str, Any]) -> None:
        refusals.flavor(flavor_metadata)

    def get_supported_availability_zone_metadata(self) -> dict[str, str]:
        return {}

    @translated()
    def do_sync(self, **lb_filters: Any) -> None:
        """Make OVN match Octavia for the load balancers that match these list filters."""
        sync.run_logged(cfg.CONF, sync.Scope(filters=lb_filters))


def _context(id: str) -> Context:
    return Context(engine.current(), id)


def _vip_creation(id: str, count: int) -> VipCreation:
    return VipCreation(engine.current(), id, count, _logger(id))


def _restates(old: Fields, asked: Fields, *names: str) -> bool:
    """Whether each of the named fields is either not in the update, or sent with its old value."""
    return all(name in old and asked[name] == old[name] for name in names if name in asked)


def _put_monitor(call_context: Context, given: Fields, call: Call) -> None:
    """Check the limits and the probes of a monitor's creation or update, and queue it."""
    monitor = convert.monitor(given)
    # An update adds a monitor that the rows lack, such as one whose creation failed.
    limits.monitor(call_context, given["pool_id"], monitor)
    _check_probes_and_submit(
        call_context, changes.PutMonitor(call=call, pool_id=given["pool_id"], monitor=monitor)
    )


def _check_probes_and_submit(call_context: Context, change: Change) -> None:
    """Queue a change that may start probes, unless it would probe a port that it must not."""
    id, before, rows = call_context.balancer_id, call_context.balancer, call_context.rows
    if not change.applies_to(before):  # the pool's creation may have failed
        before = call_context.committed
    if change.applies_to(before) and (after := change.apply(before)):
        checks.probes(before, after, has_read_ovn=rows is not None)
    dispatch.submit(engine.current(), id, change, _logger(id), seen=rows)


def _submit(id: str, change: Change) -> None:
    """Queue the change for load balancer ``id``, once Octavia has committed the call."""
    dispatch.submit(engine.current(), id, change, _logger(id))


def _logger(id: str) -> Logger:
    """Return a logger that names the load balancer and the current API request."""
    request = context.get_current()
    return Logger(id, request.request_id if request else None)
