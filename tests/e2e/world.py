"""The topology that the tests share, and what they say about it."""

import re
import subprocess
from dataclasses import dataclass

import pytest

from tools.lib.client import (
    ApiError,
    Cloud,
    LoadBalancer,
    Network,
    Router,
    Vm,
    eventually,
    ovsdb,
    who_answers,
)


@dataclass(frozen=True)
class World:
    """Two dual-stack networks on a router with a gateway. VIPs go on `front`.

    public -- router -- front: web1, web2, near
                  `---- back:  web3, far
    """

    front: Network
    back: Network
    router: Router
    web1: Vm
    web2: Vm
    web3: Vm
    near: Vm
    far: Vm

    @classmethod
    def build(cls, cloud: Cloud) -> "World":
        front = cloud.network("front", "10.0.1.0/24", "fd00:1::/64")
        back = cloud.network("back", "10.0.2.0/24", "fd00:2::/64")
        router = cloud.router("router", *front.subnets, *back.subnets, gateway=True)
        vms = cloud.vms(web1=front, web2=front, web3=back, near=front, far=back)
        return cls(front, back, router, *vms)

    @property
    def servers(self) -> tuple[Vm, ...]:
        return self.web1, self.web2, self.web3

    @property
    def attachments(self) -> set[str]:
        """Where a load balancer with its VIP on `front` belongs."""
        return {self.front.id, self.back.id, self.router.id}


def reaches(
    address: str, *vms: Vm, source: Vm | None = None, port: int = 80, protocol: str = "TCP"
) -> None:
    """Wait until exactly these VMs answer, with nothing lost; or, given none, until none does."""
    __tracebackhide__ = True
    eventually(
        lambda: who_answers(address, port, source=source, protocol=protocol),
        {vm.name for vm in vms},
    )


def shows(lb: LoadBalancer, expected: dict[str, str]) -> None:
    """Wait until these objects have these operating statuses, all at once."""
    __tracebackhide__ = True
    eventually(lambda: lb.operating(*expected), expected)


def probed(*vms: Vm, version: int = 4, protocol: str = "tcp") -> None:
    """Wait until OVN itself has had an answer from port 8080 of each VM."""
    __tracebackhide__ = True

    def verdicts() -> dict[str, list[list[str]]]:
        return {
            vm.name: [
                row["status"]
                for row in ovsdb.probes(vm.port_id)
                if (row["ip"], row["port"]) == (vm.address(version), 8080)
                and row["protocol"] == [protocol]
            ]
            for vm in vms
        }

    eventually(verdicts, {vm.name: [["online"]] for vm in vms})


def backend(vm: Vm, version: int = 4) -> str:
    return ovsdb.endpoint(vm.address(version), 8080)


def probe_ports(cloud: Cloud, network: Network) -> list[str]:
    return sorted(name for name in cloud.ports(network).values() if name.startswith("ovn-lb-hm-"))


def status(*words: str, program: str = "octavia-ovn-status") -> subprocess.CompletedProcess[str]:
    return subprocess.run([program, *words], capture_output=True, text=True)


def unsupported(reason: str) -> pytest.RaisesExc[ApiError]:
    fault = f"Provider 'ovn' does not support a requested option: {reason}"
    return pytest.raises(ApiError, match=f": 501 {re.escape(fault)}$")
