"""A lane is one project's networks, routers and ports, in which one sequence runs at a time.

Lanes share nothing, so several sequences can run at once.
"""

import json
import re
from typing import Any

from tests.differential import world as w
from tests.differential.calls import Call
from tools.lib.sandbox.rest import Api, Json, Session
from tools.lib.sandbox.settings import NEUTRON, OCTAVIA, RUN

GENERATED = r"[.:]2\w\w$"  # the addresses that Neutron may pick: hosts 200 to 249


class Lane:
    def __init__(self, number: int, session: Session) -> None:
        self.prefixes = {"10.0.": f"10.{100 + number}.", "fd00:0:": f"fd00:{100 + number}:"}
        self.neutron = Api(session, f"{NEUTRON}/v2.0")
        self.octavia = Api(session, f"{OCTAVIA}/v2/lbaas")
        self.plugged = set(w.PLUGGED)
        self.ids = {"project": f"{number + 1:032x}", "admin": session.project_id}
        # Building takes Neutron longer than a sequence takes Octavia, so lanes are kept.
        self._file = RUN / f"lane-{number}.json"
        if self._file.exists():
            self.ids = json.loads(self._file.read_text())
        else:
            self._build()
            self._file.write_text(json.dumps(self.ids))

    def localised(self, value: Any) -> Any:
        text = json.dumps(value)
        for canonical, local in self.prefixes.items():
            text = text.replace(f'"{canonical}', f'"{local}')
        return json.loads(re.sub(r"@([\w-]+)", lambda m: self.ids.get(m[1], m[1]), text))

    def send(self, call: Call) -> None:
        body = self.localised(call.body)
        api = self.neutron if call.kind == "floatingip" else self.octavia
        parent = f"pools/@{call.pool}/" if call.kind == "member" else ""
        collection = self.localised(f"{parent}{call.kind}s")
        path = self.localised(f"{collection}/@{call.target}")
        match call.verb:
            case "create":
                api.create(collection, **body)
            case "update":
                api.update(path, **body)
            case "delete":
                api.delete(path + ("?cascade=true" if body.get("cascade") else ""))
            case "batch":
                additive = body.pop("additive_only")
                api.put(f"{collection}?additive_only={additive}", body)
            case "failover":
                api.put(f"{path}/failover")
            case _:
                self._move(call.target, body["subnet"])

    def restore_routers(self) -> None:
        for router, subnet in sorted(self.plugged ^ set(w.PLUGGED)):
            self._move(router, subnet)

    def _move(self, router: str, subnet: str) -> None:
        path, interface = f"routers/{self.ids[router]}", {"subnet_id": self.ids[subnet]}
        if (router, subnet) in self.plugged:
            self.neutron.put(f"{path}/remove_router_interface", interface)
        else:
            if router != "r1":  # which has the gateway address
                fixed_ips = [{**interface, "ip_address": f"{w.PREFIXES[subnet]}3"}]
                self._create(
                    "ports", "interface", network_id=f"@net-{subnet[0]}", fixed_ips=fixed_ips
                )
                interface = {"port_id": self.ids["interface"]}
            self.neutron.put(f"{path}/add_router_interface", interface)
        self.plugged ^= {(router, subnet)}

    def _create(self, collection: str, label: str, **fields: object) -> None:
        named = fields if collection == "floatingips" else {"name": label, **fields}
        if label not in ("net-e", "e4"):  # the operator's
            named = {"project_id": "@project", **named}
        self.ids[label] = self.neutron.create(collection, **self.localised(named))["id"]

    def _build(self) -> None:
        external = {"router:external": True, "provider:network_type": "vlan"}
        external["provider:physical_network"] = "public"
        for network in w.SERVERS:
            self._create("networks", f"net-{network}", **(external if network == "e" else {}))
        for label, prefix in w.PREFIXES.items():
            self._create(
                "subnets",
                label,
                network_id=f"@net-{label[0]}",
                cidr=f"{prefix}0/24" if label[1] == "4" else f"{prefix}/64",
                ip_version=int(label[1]),
                gateway_ip=f"{prefix}1",
                allocation_pools=[{"start": f"{prefix}200", "end": f"{prefix}249"}],
                enable_dhcp=False,
            )
        for network, hosts in w.SERVERS.items():
            prefixes = [prefix for label, prefix in w.PREFIXES.items() if label[0] == network]
            for host in hosts:
                self._port(f"vm-{network}{host}", network, *(f"{p}{host}" for p in prefixes))
        self._port("user-port", "a", w.USER_PORT)
        self._create("routers", "r1", external_gateway_info={"network_id": "@net-e"})
        self._create("routers", "r2")
        self.plugged = set()
        self.restore_routers()
        for label, address in w.FLOATING_IPS.items():
            self._create(
                "floatingips", label, floating_network_id="@net-e", floating_ip_address=address
            )

    def _port(self, label: str, network: str, *addresses: str) -> None:
        fields: Json = {"fixed_ips": [{"ip_address": address} for address in addresses]}
        self._create("ports", label, network_id=f"@net-{network}", security_groups=[], **fields)
