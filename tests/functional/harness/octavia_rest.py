"""The part of Octavia's REST API that repair reads."""

from . import keystone, web
from . import octavia_models as models
from .octavia_db import children

_PREFIX = r"/v2(?:\.0)?/lbaas"
_STATUSES = ("id", "provisioning_status", "operating_status")


def _pick(record, keys):
    return {key: record[key] for key in keys}


def _ids(records):
    return [{"id": record["id"]} for record in records]


def _describe(records, record):
    own_id, kind = record["id"], record["kind"]
    item = models.columns(record) | _pick(record, (*_STATUSES, "created_at", "updated_at"))
    if kind == "loadbalancers":
        item["provider"] = record["provider"]
        item |= {key: _ids(children(records, key, lb=own_id)) for key in ("listeners", "pools")}
    elif kind == "healthmonitors":
        item["pools"] = [{"id": item.pop("pool_id")}]
    elif kind == "members":
        del item["pool_id"]
    else:
        item["loadbalancers"] = [{"id": item.pop("loadbalancer_id")}]
    if kind == "pools":
        monitors = children(records, "healthmonitors", pool_id=own_id)
        item["healthmonitor_id"] = monitors[0]["id"] if monitors else None
        item["members"] = _ids(children(records, "members", pool_id=own_id))
        item["listeners"] = _ids(children(records, "listeners", default_pool_id=own_id))
    return item


def _forbidden():
    return web.HttpError(403, "Policy does not allow this request to be performed.")


class OctaviaRest(keystone.CatalogService):
    service_type, version_path = "load-balancer", "/v2"
    routes = (
        ("GET", "", "_versions"),
        ("GET", _PREFIX + "/(loadbalancers|listeners|pools|healthmonitors)", "_list"),
        ("GET", _PREFIX + "/(loadbalancers|listeners|pools|healthmonitors)/([^/]+)", "_get"),
        ("GET", _PREFIX + "/loadbalancers/([^/]+)/status(?:es)?", "_status_tree"),
        ("GET", _PREFIX + "/pools/([^/]+)/members", "_list_members"),
    )

    def __init__(self, identity, store, tls=None):
        self._store = store
        # As [api_settings], where the first is called pagination_max_limit.
        self.page_size = 1000
        self.allow_filtering = self.allow_sorting = self.allow_pagination = True
        # Ids that lists leave out, as when a page boundary moves under the reader.
        self.unlisted = set()
        # Rules, such as "pool:get_one", that a policy file has taken from administrators.
        self.denied = set()
        super().__init__(identity, tls)

    def error_document(self, error):
        return {"faultcode": "Client", "faultstring": error.message, "debuginfo": None}

    def _allows(self, request, rule, project_id=None):
        """The role ``service`` gives no right to read, not even in its own project."""
        own = project_id == keystone.SERVICE_PROJECT and "reader" in request.user.roles
        return own or (request.user.admin and rule not in self.denied)

    def _find(self, request, records, kind, record_id, rule):
        record = records.get(record_id)
        if not record or record["kind"] != kind or record["provisioning_status"] == "DELETED":
            raise web.HttpError(404, f"{kind} {record_id} not found.")
        if not self._allows(request, rule, record["project_id"]):
            raise _forbidden()
        return record

    def _get(self, request, kind, record_id):
        records = self._store.view()
        record = self._find(request, records, kind, record_id, f"{kind[:-1]}:get_one")
        item = _describe(records, record)
        return 200, {kind[:-1]: web.only_fields(item, request)}

    def _list_members(self, request, pool_id):
        self._find(request, self._store.view(), "pools", pool_id, "member:get_all")
        return self._list(request, "members", pool_id=pool_id)

    def _list(self, request, kind, **where):
        query = {key: values[-1] for key, values in request.query.items()}
        project = query.get("project_id")
        if kind != "members" and not self._allows(request, f"{kind[:-1]}:get_all-global"):
            project = project or keystone.SERVICE_PROJECT
            if project != keystone.SERVICE_PROJECT or "reader" not in request.user.roles:
                raise _forbidden()
        if project:
            where["project_id"] = project
        records = self._store.view()
        found = children(records, kind, **where)
        order = list(records)
        if query.get("sort") == "updated_at:desc" and self.allow_sorting:
            order.sort(key=lambda id: records[id]["updated_at"] or "", reverse=True)
            found.sort(key=lambda record: order.index(record["id"]))
        if marker := self.allow_pagination and query.get("marker"):
            if marker not in records:
                raise web.HttpError(400, f"Supplied pagination marker '{marker}' is not valid.")
            later = order[order.index(marker) + 1 :]
            # The marker is compared by the sort keys, so without any it selects nothing away.
            found = [r for r in found if r["id"] in later or not self.allow_sorting]
        filters = ("id", "provider", "provisioning_status", "operating_status", "vip_address")
        for key in filters if self.allow_filtering else ():
            found = [record for record in found if key not in query or record[key] == query[key]]
        found = [r for r in found if r["provisioning_status"] != "DELETED"]
        limit = min(int(query.get("limit", self.page_size)), self.page_size)
        # A limit below 1 lifts the maximum too.
        limit = limit if limit >= 1 and self.allow_pagination else None
        page = [record for record in found if record["id"] not in self.unlisted][:limit]
        links = []
        if page and self.allow_pagination and limit in (None, len(page)):
            # Octavia's link drops the filters.
            href = f"{request.base}{request.path}?limit={limit}&marker={page[-1]['id']}"
            links.append({"rel": "next", "href": href})
        items = [web.only_fields(_describe(records, record), request) for record in page]
        return 200, {kind: items, f"{kind}_links": links}

    def _status_tree(self, request, lb_id):
        records = self._store.view()
        lb = self._find(request, records, "loadbalancers", lb_id, "loadbalancer:get_status")

        def statuses(record):
            return _pick(record, (*_STATUSES, "name"))

        def pool_tree(pool):
            members = children(records, "members", pool_id=pool["id"])
            tree = statuses(pool) | {"members": [statuses(member) for member in members]}
            for monitor in children(records, "healthmonitors", pool_id=pool["id"]):
                tree["health_monitor"] = statuses(monitor) | {"type": monitor["type"]}
            return tree

        listeners = [
            statuses(listener)
            | {
                "pools": [
                    pool_tree(p) for p in children(records, "pools", id=listener["default_pool_id"])
                ]
            }
            for listener in children(records, "listeners", lb=lb_id)
        ]
        return 200, {"statuses": {"loadbalancer": statuses(lb) | {"listeners": listeners}}}
