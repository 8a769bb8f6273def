"""One project's networks and servers, for random calls to build on."""

from tools.lib.client import Cloud, LoadBalancer, specs

MEMBER_PORTS = range(9000, 9030)
GUARDED_PORT = 80  # only the load balancer with allowed_cidrs sends anything there


class Site:
    """Of six addresses, four have a server, one has only a port, and one has nothing."""

    def __init__(self, user: str = "demo") -> None:
        self.cloud = cloud = Cloud(user)
        self.networks = front, back = [cloud.network(f"storm{n}", f"10.7.{n}.0/24") for n in (0, 1)]
        self.router = cloud.router("storm", front.v4, back.v4, gateway=True)
        ports = ",".join(map(str, [GUARDED_PORT, 8080, *MEMBER_PORTS]))
        self.servers = [
            cloud.vm(f"{user}{n}{host}", network, f"10.7.{n}.{host}", ports=ports)
            for n, network in enumerate(self.networks)
            for host in (11, 12)
        ]
        self.client = cloud.vm(f"{user}-client", back, "10.7.1.99")
        self.serverless = {"10.7.0.13"}
        cloud.port("idle", front, *self.serverless)
        self.hosts = [
            {"address": f"10.7.{n}.{host}", "subnet_id": network.v4.id}
            for n, network in enumerate(self.networks)
            for host in (11, 12, 13)
        ]
        # Nobody changes this one, so there is always something that must answer.
        members = [specs.member(server) for server in self.servers]
        both = [
            specs.service(x, *members, protocol=x, monitored=x == "TCP") for x in ("TCP", "UDP")
        ]
        self.steady = cloud.load_balancer(front.v4, *both)
        self.floating_ip = cloud.floating_ip(self.steady.vip_port_id)

    def balancers(self) -> list[LoadBalancer]:
        """Those whose creation was never answered are included."""
        listed = self.cloud.octavia.find("loadbalancers", vip_network_id=self.networks[0].id)
        return [LoadBalancer(self.cloud.octavia, body) for body in listed]

    def close(self) -> None:
        self.cloud.clean_up()
        for vm in *self.servers, self.client:
            vm.unplug()
