"""OVN and Open vSwitch: one chassis on the userspace datapath, so no kernel module is needed."""

from tools.cloud import services
from tools.cloud.settings import CHASSIS, INSTANCE, NB, OVN_ROOT, PUBLIC_GATEWAYS, SB
from tools.cloud.shell import sh, succeeds, wait_for

NB_SOCKET = "/run/ovn/ovnnb_db"
CHASSIS_SETTINGS = {
    "system-id": CHASSIS,
    "hostname": CHASSIS,
    "ovn-remote": SB,
    "ovn-encap-type": "geneve",
    "ovn-encap-ip": "127.0.0.1",
    "ovn-bridge-datapath-type": "netdev",
    "ovn-bridge-mappings": "public:br-ex",
    "ovn-cms-options": "enable-chassis-as-gw",
}


def start() -> None:
    _start_databases()
    external_ids = (f'external_ids:{key}="{value}"' for key, value in CHASSIS_SETTINGS.items())
    sh("ovs-vsctl", "--no-wait", "init", "--", "set", "Open_vSwitch", ".", *external_ids)
    services.define("ovn-northd", f"ovn-northd --pidfile --ovnnb-db={NB} --ovnsb-db={SB}")
    services.define("ovs-vswitchd", "ovs-vswitchd --pidfile --disable-system", "ovs-appctl version")
    registered = f"ovn-sbctl list Chassis_Private {CHASSIS}"
    services.define("ovn-controller", "ovn-controller --pidfile", registered)
    services.start("ovn-northd", "ovs-vswitchd", "ovn-controller")
    sh("ovs-vsctl", "add-br", "br-ex", "--", "set", "Bridge", "br-ex", "datapath_type=netdev")
    for cidr, gateway in PUBLIC_GATEWAYS.items():
        sh("ip", *address_command("br-ex", gateway, cidr))
    sh("ip", "link", "set", "br-ex", "up")


def address_command(device: str, address: str, cidr: str) -> list[str]:
    """The arguments of ip(8) that give a device an address, usable at once."""
    words = ["address", "add", f"{address}/{cidr.split('/')[1]}", "dev", device]
    return [*words, "nodad"] if ":" in address else words


def _start_databases() -> None:
    from_table = "db:OVN_Northbound,NB_Global,connections"
    _define("ovn-nb", "OVN_Northbound", "ovn/ovn-nb", NB_SOCKET, from_table)
    _define("ovn-sb", "OVN_Southbound", "ovn/ovn-sb", "/run/ovn/ovnsb_db", "ptcp:6642:127.0.0.1")
    _define("ovsdb", "Open_vSwitch", "openvswitch/vswitch", "/run/openvswitch/db")
    services.start("ovn-nb", "ovn-sb", "ovsdb")
    # The default probe, 5 s, would cut clients off in the middle of a large dump.
    nbctl = ("ovn-nbctl", f"--db=unix:{NB_SOCKET}.sock", "--inactivity-probe=180000")
    sh(*nbctl, "set-connection", "ptcp:6641:127.0.0.1")
    wait_for("NB to listen", lambda: succeeds("ovn-nbctl show"))
    sh("ovn-sbctl", "init")


def _define(name: str, database: str, schema: str, socket: str, *remotes: str) -> None:
    file = INSTANCE / f"{name}.db"
    root = OVN_ROOT if OVN_ROOT.exists() else ""
    sh("ovsdb-tool", "create", file, f"{root}/usr/share/{schema}.ovsschema")
    options = " ".join(f"--remote={remote}" for remote in (f"punix:{socket}.sock", *remotes))
    services.define(
        name,
        f"ovsdb-server {file} {options} --unixctl={socket}.ctl",
        f"ovsdb-client get-schema-version unix:{socket}.sock {database}",
    )
