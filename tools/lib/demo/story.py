"""The demo itself. It prints only what it has seen, and fails if that is not what it should be."""

from tools.lib.client import Cloud, LoadBalancer, Vm, ask, eventually, roll, specs
from tools.lib.client.waiting import until

LATE = 3  # seconds
TRY_IT = """
The sandbox is still up. To try it as the user who owns the load balancer:

  sudo tools/sandbox run bash
  export OS_CLOUD=demo
  openstack loadbalancer status show demo
  openstack loadbalancer member set --wait --disable web new1
  sandbox ask {vip} 80 --from client
  sandbox ask {floating} 80
  ovn-nbctl lb-list

To end it: sudo tools/sandbox down"""


def tell(*, keep: bool) -> None:
    cloud = Cloud()
    heading("Making a network, a router and four VMs: web1, web2, web3 and client")
    network = cloud.network("private", "10.0.0.0/24")
    cloud.router("router", network.v4, gateway=True)
    *servers, client = cloud.vms(web1=network, web2=network, web3=network, client=network)

    heading("Creating a load balancer with a TCP monitor, through Octavia's API")
    web = specs.service("web", *map(specs.member, servers), monitored=True)
    lb = cloud.load_balancer(network.v4, web, name="demo")
    floating = cloud.floating_ip(lb.vip_port_id).address

    def show(healthy: list[Vm], overall: str) -> None:
        members = {f"web/{vm.name}": "ONLINE" if vm in healthy else "ERROR" for vm in servers}
        show_statuses(lb, {"lb": overall, "web-listener": overall, "web": overall, **members})
        show_traffic("client -> VIP", lb.vip, client, healthy)
        show_traffic("outside -> floating IP", floating, None, healthy)

    show(servers, "ONLINE")
    heading("Stopping web1")
    servers[0].stop()
    show(servers[1:], "DEGRADED")
    heading("Stopping web2 and web3 too")
    for server in servers[1:]:
        server.stop()
    show([], "ERROR")
    heading("Starting all three again")
    for server in servers:
        server.start()
    show(servers, "ONLINE")

    heading(f"Replacing all three under load, by servers whose service starts {LATE} s late")
    spares = cloud.vms(new1=network, new2=network, new3=network)
    with roll.load((lb.vip, client), (floating, None)) as tally:
        roll.replace(lb, "web", servers, spares, way="add, then delete", late=LATE)
    print(f"  {tally}", flush=True)
    assert not tally.lost, "connections were lost"
    print(TRY_IT.format(vip=lb.vip, floating=floating) if keep else "\nDone.")


def heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def show_statuses(lb: LoadBalancer, expected: dict[str, str]) -> None:
    eventually(lambda: lb.operating(*expected), expected)
    names = {"lb": "load balancer", "web-listener": "listener", "web": "pool"}
    shown = (f"{names.get(key, key.removeprefix('web/'))} {word}" for key, word in expected.items())
    print(f"  {', '.join(shown)}", flush=True)


def show_traffic(route: str, address: str, source: Vm | None, healthy: list[Vm]) -> None:
    def count() -> dict[str, int]:
        answers: dict[str, int] = {}
        for name, times in ask(address, 80, source=source, count=30).items():
            who = "no answer" if name.startswith("!") else name
            answers[who] = answers.get(who, 0) + times
        return answers

    wanted = {vm.name for vm in healthy} or {"no answer"}
    answers = until(count, lambda seen: set(seen) == wanted, f"{route}: {sorted(wanted)}")
    tally = ", ".join(f"{who} x{times}" for who, times in answers.items())
    print(f"  {f'{route} {address}:80':42}{tally}", flush=True)
