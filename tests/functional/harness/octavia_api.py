"""Octavia's API: it marks objects pending and calls the driver before it commits."""

import contextlib
import copy
from types import SimpleNamespace

from . import octavia_models as models
from . import octavia_session, wait
from .octavia_db import children

_METHOD_PREFIXES = {
    "loadbalancers": "loadbalancer",
    "listeners": "listener",
    "pools": "pool",
    "members": "member",
    "healthmonitors": "health_monitor",
}


class OctaviaApi:
    """Each call waits for the provider's final status, unless made through ``but(wait=False)``."""

    def __init__(self, store, driver):
        self._store = store
        self.driver = driver
        self.wait = True
        self.before_commit = None
        self.session = True

    def but(self, **attributes):
        """Return the API with another ``driver``, ``wait``, ``before_commit`` or ``session``."""
        other = copy.copy(self)
        vars(other).update(attributes)
        return other

    def settle(self, lb_id, timeout=wait.PATIENCE):
        """Wait for a load balancer to be unlocked, which must leave nothing under it pending."""

        def pending():
            return [
                (record["kind"], record["provisioning_status"])
                for record in self._store.view().values()
                if record["lb"] == lb_id and record["provisioning_status"].startswith("PENDING")
            ]

        wait.becomes(lambda: [x for x in pending() if x[0] == "loadbalancers"], [], timeout)
        assert pending() == []

    @contextlib.contextmanager
    def _request(self, lb_id, marking="PENDING_UPDATE", from_error=False):
        """Yield the transaction, and a dict for what is written only after the driver call."""
        with octavia_session.request(self.session), self._store.transaction() as transaction:
            if marking != "PENDING_CREATE":
                transaction.write(lb_id, provisioning_status=marking)
                allowed = ("ACTIVE", "ERROR") if from_error else ("ACTIVE",)
                assert self._store.view()[lb_id]["provisioning_status"] in allowed
            afterwards = {}
            yield transaction, afterwards
            if self.before_commit:
                self.before_commit()
            for record_id, fields in afterwards.items():
                transaction.write(record_id, **fields)
        if self.wait:
            self.settle(lb_id)

    def _call(self, transaction, kind, action, *arguments):
        lb_id = next(iter(transaction.writes))
        tables = octavia_session.tables_of(transaction.view(), self._store.view(), lb_id)
        octavia_session.current().fill(tables)
        getattr(self.driver(), f"{_METHOD_PREFIXES[kind]}_{action}")(*arguments)

    @staticmethod
    def _insert(transaction, kind, lb_id=None, **fields):
        record = models.new_record(kind, lb_id, **fields)
        transaction.write(record["id"], **record)
        return SimpleNamespace(**record)

    @staticmethod
    def _mark_parents(transaction, record):
        if pool_id := record.get("pool_id"):
            assert transaction.view()[pool_id]["provisioning_status"] == "ACTIVE"
            transaction.write(pool_id, provisioning_status="PENDING_UPDATE")
        pool_id = pool_id or record["id"]
        for listener in children(transaction.view(), "listeners", default_pool_id=pool_id):
            transaction.write(listener["id"], provisioning_status="PENDING_UPDATE")

    def create_lb(self, subnet, *services, additional=(), provider="ovn", **fields):
        """Create a load balancer with the ``models.service`` descriptions under it.

        The result also lists its ``listeners``, ``pools``, ``members`` and ``monitors``.
        """
        assert all(each.network_id == subnet.network_id for each in additional), "Octavia refuses"
        place = {"vip_network_id": subnet.network_id, "vip_subnet_id": subnet.id}
        record = models.new_record("loadbalancers", **fields) | {"provider": provider}
        lb_id = record["id"]
        with self._request(lb_id, "PENDING_CREATE") as (transaction, _):
            transaction.write(lb_id, **record)
            given = {key: fields[key] for key in ("vip_address", "vip_port_id") if key in fields}
            extra = [
                {
                    "subnet_id": each.id,
                    "network_id": each.network_id,
                    "port_id": fields.get("vip_port_id"),
                }
                for each in additional
            ]
            vip, extra = self.driver().create_vip_port(
                lb_id, record["project_id"], place | given, extra
            )
            assert set(vip) <= set(record)
            assert all(
                set(x) == {"ip_address", "port_id", "subnet_id", "network_id"} for x in extra
            )
            transaction.write(lb_id, **vip, additional_vips=extra)
            graph = SimpleNamespace(listeners=[], pools=[], members=[], monitors=[])
            for service in services:
                self._insert_service(transaction, record, service, graph)
            records = transaction.view()
            self._call(
                transaction, "loadbalancers", "create", models.for_create(records, records[lb_id])
            )
        return SimpleNamespace(**records[lb_id], **vars(graph))

    def _insert_service(self, transaction, lb, service, graph):
        def insert(kind, **fields):
            return self._insert(transaction, kind, lb["id"], project_id=lb["project_id"], **fields)

        pool = insert("pools", loadbalancer_id=lb["id"], **service["pool"])
        graph.pools.append(pool)
        graph.members += [insert("members", pool_id=pool.id, **x) for x in service["members"]]
        if service["monitor"]:
            graph.monitors.append(insert("healthmonitors", pool_id=pool.id, **service["monitor"]))
        graph.listeners += [
            insert("listeners", loadbalancer_id=lb["id"], default_pool_id=pool.id, **fields)
            for fields in service["listeners"]
        ]

    def _create(self, kind, lb_id, listener=None, **fields):
        with self._request(lb_id) as (transaction, _):
            created = self._insert(transaction, kind, lb_id, **fields)
            if listener:
                transaction.write(listener.id, default_pool_id=created.id)
            self._mark_parents(transaction, vars(created))
            self._call(transaction, kind, "create", models.whole(transaction.view(), vars(created)))
        return created

    def create_listener(self, lb, pool=None, **fields):
        pool_id = pool.id if pool else None
        return self._create(
            "listeners", lb.id, loadbalancer_id=lb.id, default_pool_id=pool_id, **fields
        )

    def create_pool(self, lb, listener=None, **fields):
        return self._create("pools", lb.id, listener, loadbalancer_id=lb.id, **fields)

    def create_member(self, pool, server, **fields):
        return self._create("members", pool.lb, pool_id=pool.id, **models.member(server, **fields))

    def create_monitor(self, pool, **fields):
        return self._create("healthmonitors", pool.lb, pool_id=pool.id, **fields)

    def update(self, thing, **fields):
        with self._request(thing.lb) as (transaction, afterwards):
            records = self._store.view()
            record, sent = records[thing.id], dict(fields)
            self._mark_parents(transaction, record)
            if thing.kind == "listeners":
                transaction.write(thing.id, provisioning_status="PENDING_UPDATE")
            if thing.kind == "healthmonitors" and records[thing.pool_id]["protocol"] != "TCP":
                sent["type"] = record["type"]
            old = models.whole(records, record, lazy=True)
            sent.pop("vip_sg_ids", None)  # Octavia stores it without telling the driver
            with octavia_session.body({thing.kind[:-1]: fields}):
                self._call(transaction, thing.kind, "update", old, models.partial(record, sent))
            afterwards[thing.id] = fields | {"provisioning_status": "PENDING_UPDATE"}

    def delete(self, thing, cascade=True):
        is_lb = thing.kind == "loadbalancers"
        marking = "PENDING_DELETE" if is_lb else "PENDING_UPDATE"
        with self._request(thing.lb, marking, from_error=is_lb) as (transaction, _):
            records = self._store.view()
            self._mark_parents(transaction, records[thing.id])
            transaction.write(thing.id, provisioning_status="PENDING_DELETE")
            old = models.whole(records, records[thing.id], lazy=True)
            self._call(transaction, thing.kind, "delete", old, *([cascade] if is_lb else []))

    def failover(self, lb):
        with self._request(lb.id, from_error=True) as (transaction, _):
            self._call(transaction, "loadbalancers", "failover", lb.id)

    def set_members(self, pool, members):
        """Batch-set a pool's members, matched on address and port, and return them."""
        with self._request(pool.lb) as (transaction, _):
            self._mark_parents(transaction, {"pool_id": pool.id})
            old = {
                (record["address"], record["protocol_port"]): record
                for record in children(transaction.view(), "members", pool_id=pool.id)
            }
            result, arguments = [], []
            for each in members:
                fields = each if isinstance(each, dict) else models.member(each)
                record = models.new_record("members", pool.lb, pool_id=pool.id, **fields)
                sent = models.columns(record)
                if match := old.pop((record["address"], record["protocol_port"]), None):
                    # Built from the request, so a subnet that it omits arrives Unset.
                    sent = {key: value for key, value in sent.items() if value is not None}
                    record = match | sent | {"provisioning_status": "PENDING_UPDATE"}
                    transaction.write(record["id"], **sent, provisioning_status="PENDING_UPDATE")
                else:
                    transaction.write(record["id"], **record)
                result.append(SimpleNamespace(**record))
                arguments.append(models.partial(record, sent))
            for record in old.values():
                transaction.write(record["id"], provisioning_status="PENDING_DELETE")
            self._call(transaction, "members", "batch_update", pool.id, arguments)
        return result
