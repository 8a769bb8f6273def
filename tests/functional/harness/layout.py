"""How values are spelled in NB."""

FIVE_TUPLE = ["ip_dst", "ip_src", "tp_dst", "tp_src"]
ADDRESSES_ONLY = ["ip_dst", "ip_src"]


def bracketed(address):
    return f"[{address}]" if ":" in address else address


def at(address, port=80):
    return f"{bracketed(address)}:{port}"


def backends(*servers, port=8080):
    return [at(server.address, port) for server in servers]


def entry(member, subnet=None):
    subnet_id = subnet.id if subnet else member.subnet_id
    return f"member_{member.id}_{member.address}:{member.protocol_port}_{subnet_id}"


def mappings(probe_port, *servers):
    source = bracketed(probe_port["fixed_ips"][0]["ip_address"])
    return {bracketed(server.address): f"{server.id}:{source}" for server in servers}
