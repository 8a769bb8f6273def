"""Octavia's database on a single writer: row locks, commit and rollback, status updates."""

import contextlib
import datetime
import threading
from types import SimpleNamespace

# The order in which the driver agent applies the records of a message.
KINDS = ("members", "healthmonitors", "pools", "listeners", "loadbalancers")


class RejectedError(Exception):
    """The driver agent could not apply a record."""


class Transaction:
    """Writes that only their author sees, on rows that others must wait for."""

    def __init__(self, store):
        self._store = store
        self.writes = {}

    def write(self, record_id, **fields):
        with self._store.changed:
            self._store.changed.wait_for(lambda: not self._store.is_locked(record_id, but=self))
            self.writes.setdefault(record_id, {}).update(fields)

    def view(self):
        records = self._store.view()
        for record_id, fields in self.writes.items():
            records[record_id] = records.get(record_id, {}) | fields
        return records


def children(records, kind, **where):
    return [
        record
        for record in records.values()
        if record["kind"] == kind and all(record[key] == value for key, value in where.items())
    ]


class Store:
    def __init__(self):
        self.changed = threading.Condition()
        self._records = {}
        self._open = []
        # Children that vanished with a parent: their quota is never released.
        self.leaked = []

    def view(self):
        """Return the committed records by id. They are replaced on a write, never changed."""
        with self.changed:
            return dict(self._records)

    def is_locked(self, record_id, but=None):
        return any(record_id in other.writes for other in self._open if other is not but)

    @contextlib.contextmanager
    def transaction(self):
        transaction = Transaction(self)
        with self.changed:
            self._open.append(transaction)
        try:
            yield transaction
            with self.changed:
                for record_id, fields in transaction.writes.items():
                    self.write(record_id, **fields)
        finally:
            with self.changed:
                self._open.remove(transaction)
                self.changed.notify_all()

    def write(self, record_id, **fields):
        now = datetime.datetime.now(datetime.timezone.utc).strftime("%Y-%m-%dT%H:%M:%S")
        with self.changed:
            old = self._records.get(record_id)
            stamps = {"updated_at": now} if old else {"created_at": now, "updated_at": None}
            self._records[record_id] = (old or {}) | fields | stamps

    def backdate(self, thing, updated_at):
        with self.changed:
            self._records[thing.id] = self._records[thing.id] | {"updated_at": updated_at}

    def fail(self, *things):
        for thing in things:
            self.write(thing.id, provisioning_status="ERROR")

    def report(self, kind, record):
        """Apply one record of a status message. There is no check of the current state."""
        record_id = record["id"]
        fields = {
            k: record[k] for k in ("provisioning_status", "operating_status") if record.get(k)
        }
        deleted = fields.get("provisioning_status") == "DELETED"
        with self.changed:
            if kind == "listeners" and fields and not deleted:
                # Listeners are read without a lock, and only what differs is written.
                if not (seen := self._records.get(record_id)):
                    raise RejectedError(f"Listener {record_id} not found.")
                fields = {key: value for key, value in fields.items() if seen[key] != value}
            if not fields:
                return
            self.changed.wait_for(lambda: not self.is_locked(record_id))
            if self._records.get(record_id, {}).get("kind") != kind:
                if deleted and kind == "loadbalancers":
                    raise RejectedError("'NoneType' object has no attribute 'vip'")
            elif deleted and kind != "loadbalancers":
                self._remove(record_id)
            else:
                self.write(record_id, **fields)

    def _remove(self, record_id):
        del self._records[record_id]
        for other in list(self._records.values()):
            if other.get("pool_id") == record_id:
                self.leaked.append(self._records.pop(other["id"]))
            elif other.get("default_pool_id") == record_id:
                self.write(other["id"], default_pool_id=None)

    def get(self, thing):
        record = self.view().get(thing.id)
        return SimpleNamespace(**record) if record else None

    def status(self, thing):
        """Return ``provisioning/operating``, or ``DELETED``."""
        record = self.get(thing)
        if not record or record.provisioning_status == "DELETED":
            return "DELETED"
        return f"{record.provisioning_status}/{record.operating_status}"

    def statuses(self, *things):
        return [self.status(thing) for thing in things]

    def health(self, *things):
        return [self.get(thing).operating_status for thing in things]

    def provisioning(self, lb):
        """Return the provisioning statuses found on a load balancer and all under it."""
        return {r["provisioning_status"] for r in self.view().values() if r["lb"] == lb.id}
