"""One user's view of the sandbox, with builders for what tests need."""

import functools
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlencode

from tools.lib.client.balancer import LoadBalancer
from tools.lib.client.topology import FloatingIp, Network, Router, Subnet, Vm
from tools.lib.sandbox import services, vms
from tools.lib.sandbox.rest import Api, ApiError, Json, Session
from tools.lib.sandbox.settings import NEUTRON, OCTAVIA


class Cloud:
    """The user is "admin", or an ordinary one: "demo", "neighbour" or "landlord".

    `neutron` and `octavia` are the raw APIs.
    """

    def __init__(self, user: str = "demo") -> None:
        session = Session(user)
        self.project_id = session.project_id
        self.neutron = Api(session, f"{NEUTRON}/v2.0")
        self.octavia = Api(session, f"{OCTAVIA}/v2/lbaas")
        self._load_balancers: list[LoadBalancer] = []
        self._floating_ips: list[FloatingIp] = []

    @functools.cached_property
    def public(self) -> Network:
        """The provider network; the sandbox itself is its gateway."""
        admin = Api(Session("admin"), self.neutron.root)
        network_id = admin.find("networks", name="public")[0]["id"]
        subnets = admin.find("subnets", network_id=network_id)
        return Network(network_id, tuple(Subnet(s["id"], network_id, s["cidr"]) for s in subnets))

    def network(self, name: str, *cidrs: str) -> Network:
        network_id = self.neutron.create("networks", name=name)["id"]
        subnets = []
        for cidr in cidrs:
            version = 6 if ":" in cidr else 4
            body = self.neutron.create(
                "subnets",
                name=f"{name}-v{version}",
                network_id=network_id,
                cidr=cidr,
                ip_version=version,
                enable_dhcp=False,
            )
            subnets.append(Subnet(body["id"], network_id, cidr))
        return Network(network_id, tuple(subnets))

    def share(self, network: Network, *others: "Cloud") -> None:
        for other in others:
            policy = {"object_type": "network", "object_id": network.id}
            policy |= {"action": "access_as_shared", "target_tenant": other.project_id}
            url = f"{self.neutron.root}/rbac-policies"
            if not self.neutron.session.call("GET", f"{url}?{urlencode(policy)}")["rbac_policies"]:
                self.neutron.session.call("POST", url, {"rbac_policy": policy})

    def router(self, name: str, *subnets: Subnet, gateway: bool = False) -> Router:
        uplink = {"external_gateway_info": {"network_id": self.public.id}} if gateway else {}
        router = Router(self.neutron, self.neutron.create("routers", name=name, **uplink)["id"])
        for subnet in subnets:
            router.plug(subnet)
        return router

    def port(self, name: str, network: Network, *addresses: str, **fields: object) -> Json:
        if addresses:
            fields["fixed_ips"] = [{"ip_address": address} for address in addresses]
        return self.neutron.create("ports", name=name, network_id=network.id, **fields)

    def vm(
        self,
        name: str,
        network: Network,
        *addresses: str,
        host: str | None = None,
        ports: str = vms.PORTS,
    ) -> Vm:
        """Boot a VM that admits clients from anywhere. It replaces any VM of that name."""
        if f"vm-{name}" in services.defined():
            vms.unplug(name)
        port = self.port(name, network, *addresses, security_groups=[self.open_group])
        return Vm(name, port["id"], network, tuple(vms.plug(port["id"], ports=ports, host=host)[1]))

    def vms(self, **networks: Network) -> list[Vm]:
        """Boot several VMs at once: NAME=network."""
        _ = self.open_group  # before the threads race to make it
        with ThreadPoolExecutor() as pool:
            return list(pool.map(self.vm, networks, networks.values()))

    def floating_ip(self, port_id: str | None = None) -> FloatingIp:
        network_id = self.public.id
        body = self.neutron.create("floatingips", floating_network_id=network_id, port_id=port_id)
        floating_ip = FloatingIp(self.neutron, body["id"], body["floating_ip_address"])
        self._floating_ips.append(floating_ip)
        return floating_ip

    def flavor(self, name: str, **features: bool) -> str:
        """An administrator's. Octavia wants each name to be new."""
        name = f"{name}-{uuid.uuid4()}"
        data = {"provider_name": "ovn", "flavor_data": json.dumps(features)}
        profile = self.octavia.create("flavorprofiles", name=name, **data)
        return str(self.octavia.create("flavors", name=name, flavor_profile_id=profile["id"])["id"])

    def load_balancer(
        self,
        subnet: Subnet,
        *listeners: Json,
        also_on: Subnet | None = None,
        wait: bool = True,
        **fields: object,
    ) -> LoadBalancer:
        """Create a load balancer and its listeners in one call; `also_on` adds a second VIP."""
        fields = {"provider": "ovn", "vip_subnet_id": subnet.id, **fields}
        if listeners:
            fields["listeners"] = listeners
        if also_on:
            fields["additional_vips"] = [{"subnet_id": also_on.id}]
        created = LoadBalancer(self.octavia, self.octavia.create("loadbalancers", **fields))
        self._load_balancers.append(created)
        if wait:
            created.wait_active()
        return created

    def ports(self, network: Network) -> dict[str, str]:
        """The name of each port on a network, by id."""
        ports = self.neutron.find("ports", network_id=network.id)
        return {port["id"]: port["name"] for port in ports}

    def clean_up(self) -> None:
        """Delete the load balancers and floating IPs that this object made."""
        balancers, self._load_balancers = self._load_balancers, []
        floating_ips, self._floating_ips = self._floating_ips, []
        # The one Neutron process would not delete dozens of ports within operation_timeout.
        for start in range(0, len(balancers), 10):
            batch = balancers[start : start + 10]
            for balancer in batch:
                try:
                    balancer.delete(wait=False)
                except ApiError as error:
                    if error.status not in (404, 409):
                        raise
                    if error.status == 409 and balancer.settle():
                        balancer.delete(wait=False)
            for balancer in batch:
                balancer.wait_deleted()
        for floating_ip in floating_ips:
            self.neutron.delete(f"floatingips/{floating_ip.id}")

    @functools.cached_property
    def open_group(self) -> str:
        """Members see the client's own address, so their security group must admit it."""
        if groups := self.neutron.find("security-groups", name="open", project_id=self.project_id):
            return str(groups[0]["id"])
        group = str(self.neutron.create("security-groups", name="open")["id"])
        rules = [
            {"security_group_id": group, "direction": "ingress", "ethertype": e, "protocol": p}
            for e in ("IPv4", "IPv6")
            for p in ("tcp", "udp", "sctp")
        ]
        url = f"{self.neutron.root}/security-group-rules"
        self.neutron.session.call("POST", url, {"security_group_rules": rules})
        return group
