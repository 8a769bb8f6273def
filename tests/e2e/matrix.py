"""Which clients get through to a member, on two listeners with opposite lists and an open one."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network

from tools.lib.client import Cloud, LoadBalancer, Network, Vm, ovsdb, specs
from tools.lib.client.arrivals import Door, Tap, knock
from tools.lib.client.waiting import until
from tools.lib.sandbox.shell import sh

LISTED, OPEN, UNLISTED = 80, 81, 82  # the listeners' ports. The last admits whom the first does not
Cell = tuple[str, Door]  # with the client's name


def all_but(cidrs: Sequence[str]) -> list[str]:
    left = [ip_network("0.0.0.0/0"), ip_network("::/0")]
    for cut in map(ip_network, cidrs):
        within = [x for x in left if x.version == cut.version and cut.subnet_of(x)]
        left = [x for x in left if x not in within] + [
            part for x in within for part in x.address_exclude(cut)
        ]
    return list(map(str, left))


@dataclass
class Client:
    vm: Vm | None  # None: the public network
    # The addresses that the filter sees, if they are not the VM's own.
    addresses: Sequence[str] = ()


@dataclass
class Matrix:
    """All listeners lead to one port of one member."""

    lb: LoadBalancer
    member: Vm
    tap: Tap
    protocols: Sequence[str]
    addresses: list[str]  # the VIPs and floating IPs
    clients: dict[str, Client] = field(default_factory=dict)
    cidrs: Sequence[str] = ()

    @classmethod
    @contextlib.contextmanager
    def built(
        cls, cloud: Cloud, front: Network, member: Vm, protocols: Sequence[str] = ("TCP", "UDP")
    ) -> Iterator["Matrix"]:
        """A load balancer with a floating IP and both IP versions, as yet without lists."""
        members = specs.member(member), specs.member(member, 6)
        services = [
            specs.service(f"{protocol}{port}", *members, port=port, protocol=protocol)
            for protocol in protocols
            for port in (LISTED, OPEN, UNLISTED)
        ]
        flavor = Cloud("admin").flavor("filtering", accept_allowed_cidrs=True)
        lb = cloud.load_balancer(front.v4, *services, also_on=front.v6, flavor_id=flavor)
        addresses = [lb.vip, *lb.additional_vips, cloud.floating_ip(lb.vip_port_id).address]
        with Tap(member) as tap:
            yield cls(lb, member, tap, protocols, addresses)

    def admit(self, *cidrs: str) -> None:
        """Set the two lists, or remove them if none are given."""
        self.cidrs = cidrs
        for protocol in self.protocols:
            for port, listed in (LISTED, cidrs), (UNLISTED, cidrs and all_but(cidrs)):
                self.lb.update(f"{protocol}{port}-listener", allowed_cidrs=listed)

    def is_denied(self, cell: Cell) -> bool:
        name, door = cell
        client, version = self.clients[name], ip_address(door.address).version
        own = map(ip_address, client.addresses or client.vm.addresses)
        listed = any(x in ip_network(y) for x in own if x.version == version for y in self.cidrs)
        return bool(self.cidrs) and door.port == (UNLISTED if listed else LISTED)

    def look(self) -> Mapping[Cell, str | None]:
        """Return who answers in each cell. Fails if a denied packet reaches the member."""
        __tracebackhide__ = True
        sh("ovn-nbctl", "--wait=hv", "sync")
        kinds = [each.lower() for each in self.protocols] + ["fragments"]
        ports = LISTED, OPEN, UNLISTED
        doors = [Door(x, address, y) for x in kinds for address in self.addresses for y in ports]
        with ThreadPoolExecutor(3) as pool:
            tried = pool.map(lambda client: knock(doors, client.vm), self.clients.values())
            knocks = {
                (name, door): each
                for name, own in zip(self.clients, tried, strict=True)
                for door, each in own.items()
            }
        # A health probe can have any source port.
        probes = {x.partition(":")[2].strip("[]") for x in self._mappings()}
        arrived = {each.source_port for each in self.tap.packets() if each.source not in probes}
        leaks = [
            x for x, each in knocks.items() if self.is_denied(x) and each.source_port in arrived
        ]
        assert not leaks
        remote = (
            each for (name, _), each in knocks.items() if self.clients[name].vm != self.member
        )
        assert all(x.source_port in arrived for x in remote if x.answer == self.member.name)
        # A client that one listener denies loses its fragments to the others too.
        return {cell: each.answer for cell, each in knocks.items() if cell[1].kind != "fragments"}

    def _mappings(self) -> list[str]:
        return [x for row in ovsdb.rows(self.lb.id) for x in row["ip_port_mappings"].values()]

    def baseline(self, *served: Cell) -> Mapping[Cell, str | None]:
        """Return the answers without lists, once they are steady and these cells are served."""
        looks = [self.look()]

        def is_steady() -> bool:
            looks.append(self.look())
            return looks[-1] == looks[-2] and all(looks[-1][x] == self.member.name for x in served)

        until(is_steady, bool, "steady answers", 120)
        return looks[-1]

    def holds(self, baseline: Mapping[Cell, str | None]) -> None:
        """Wait for the baseline's answers, less those of the member to denied clients."""
        __tracebackhide__ = True
        expected = {
            cell: None if self.is_denied(cell) and answer == self.member.name else answer
            for cell, answer in baseline.items()
        }

        def changes() -> dict[Cell, str | None]:
            seen = self.look()
            return {cell: seen[cell] for cell in expected if seen[cell] != expected[cell]}

        until(changes, lambda found: not found, "the baseline's answers", 60)
