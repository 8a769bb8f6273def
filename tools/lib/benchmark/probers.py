"""What 5,000 HTTP members, probed every 5 s, cost a prober and ovn-northd. Runs in the sandbox.

Everything is made through Neutron and Octavia, and the probes are real packets. The members are 100
pools on 20 networks of four projects. Each network's members are the addresses of one server.
"""

import ipaddress
import itertools
import time

from tools.lib.benchmark import meters
from tools.lib.client import Cloud, LoadBalancer, faults, specs
from tools.lib.client.waiting import until
from tools.lib.sandbox import services
from tools.lib.sandbox.settings import INSTANCE, PYTHON, RUN
from tools.lib.sandbox.shell import SandboxError, run_main, say

NETWORKS, POOLS, MEMBERS, DELAY = 20, 5, 50, 5
_WATCHED = 60  # seconds
_PORT = 8081
# Answers on every address, and keeps a count in the size of a file.
_SERVER = f"""\
import contextlib, socket, sys
server, count = socket.create_server(("", {_PORT}), backlog=1024), open(sys.argv[1], "ab", 0)
while True:
    with contextlib.suppress(OSError), server.accept()[0] as peer:
        peer.settimeout(0.5)
        peer.recv(1024)
        peer.send(b"HTTP/1.0 200 OK\\r\\n\\r\\n")
        count.write(b".")
"""
_SCRIPT, _COUNT = RUN / "responder.py", RUN / "probes-answered"


def _build(cloud: Cloud, number: int) -> LoadBalancer:
    block = ipaddress.ip_network(f"10.{100 + number}.0.0/23")
    network = cloud.network(f"probed-{number}", str(block))
    addresses = list(map(str, itertools.islice(block.hosts(), 10, 10 + POOLS * MEMBERS)))
    vm = cloud.vm(f"probed-{number}", network, *addresses, ports=str(_PORT))
    vm.stop()
    inside = " ".join(vm.inside)
    services.define(f"responder-{number}", f"{inside} {PYTHON} -I -S {_SCRIPT} {_COUNT}")
    services.start(f"responder-{number}")
    members = [specs.member(vm, port=_PORT, address=each, name=each) for each in addresses]
    monitor = specs.monitor(type="HTTP", delay=DELAY, timeout=3, max_retries_down=3)
    listeners = (
        specs.service(f"p{n}", *members[n::POOLS], port=80 + n, healthmonitor=monitor)
        for n in range(POOLS)
    )
    return cloud.load_balancer(network.v4, *listeners, wait=False)


def _watch(seconds: int) -> tuple[float, float, float, int]:
    """Return the cores of the prober and of ovn-northd, and the probes and writes in that time."""
    log = meters.Tail(INSTANCE / "ovn-sb.db")

    def read() -> tuple[float, ...]:
        cpu = (meters.usage(name).cpu for name in ("prober", "ovn-northd"))
        return *cpu, _COUNT.stat().st_size

    before = read()
    time.sleep(seconds)
    prober, northd, probes = ((b - a) / seconds for a, b in zip(before, read(), strict=True))
    return prober, northd, probes, sum("ovn-lb-provider:" in line for line in log.lines())


def _online() -> int:
    return int(faults.sql("SELECT COUNT(*) FROM octavia.member WHERE operating_status = 'ONLINE'"))


def main() -> None:
    _SCRIPT.write_text(_SERVER)
    _COUNT.touch()
    clouds = itertools.cycle(map(Cloud, ("demo", "neighbour", "landlord", "admin")))
    total = NETWORKS * POOLS * MEMBERS
    with faults.configured(faults.API, "ovn", features="full", max_project_probe_rate=250):
        for number in range(NETWORKS):
            say(f"probers: network {number + 1} of {NETWORKS}")
            _build(next(clouds), number)
        until(_online, total.__eq__, f"{total} members ONLINE", 600)
    meters.rest("ovn-northd", "neutron-api", "ovn-controller", seconds=2)
    prober, northd, probes, writes = _watch(_WATCHED)
    memory, online = meters.usage("prober").memory, _online()
    services.kill("prober")
    time.sleep(20)
    without = _watch(_WATCHED)[1]
    print(f"{online} members ONLINE; {probes:.0f} probes answered a second")
    print(f"the prober: {prober:.2f} cores (target: under 1), {memory:.0f} MB (under 200)")
    print(f"ovn-northd: {northd:.4f} cores, and {without:.4f} with no prober")
    print(f"the prober's writes in {_WATCHED} s: {writes}")
    if online < total:
        raise SandboxError("members have failed their probes")


if __name__ == "__main__":
    run_main("benchmark", main)
