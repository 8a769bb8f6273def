"""Where everything is, and the SANDBOX_* variables."""

import os
import re
from pathlib import Path

from tools.lib.sandbox.releases import IN_SANDBOX, NEWEST
from tools.lib.sandbox.shell import SandboxError

HERE = Path(__file__).resolve().parent
TOOLS = HERE.parents[1]
CHECKOUT = TOOLS.parent
PYTHON = Path("/usr/bin/python3")  # runs the tools themselves, whatever the release

RUN = Path("/run/ovn-lb-sandbox")  # exists only inside a sandbox
INSIDE = RUN.is_dir()
if INSIDE:  # whatever the environment says by now
    INSTANCE = (RUN / "instance").resolve()
    HOME, NAME = INSTANCE.parents[1], INSTANCE.name
    RELEASE = (INSTANCE / "release").read_text()
    PRODUCTION = (INSTANCE / "production").exists()
else:
    HOME = Path(os.environ.get("SANDBOX_HOME", "/var/tmp/ovn-lb-sandbox")).resolve()
    NAME = os.environ.get("SANDBOX_NAME", "default")
    INSTANCE = HOME / "instances" / NAME
    RELEASE = os.environ.get("SANDBOX_RELEASE", NEWEST.name)
    PRODUCTION = os.environ.get("SANDBOX_PRODUCTION", "false").lower() in ("true", "1")

ETC = INSTANCE / "etc"
LOGS = INSTANCE / "log"
INSTALL_LOG = HOME / "install.log"
BASE_VENV = HOME / f"venv-{RELEASE}"  # shared by all sandboxes; holds no provider
DEV_VENV = HOME / "dev"  # the checkout and the test tools; holds neither Octavia nor Neutron
VENV = INSTANCE / "venv"  # BASE_VENV plus the provider
SEED = HOME / f"seed-{RELEASE}"  # MariaDB's files just after the migrations
OVN_SUITES = {"25.03": "trixie", "26.03": "sid"}  # the Debian that has each newer OVN
OVN_ROOT = INSTANCE / "ovn"  # a link to such a Debian, or absent for the host's OVN
SWITCH_ROOT = INSTANCE / "switch"  # a link to the Debian whose ovs-vswitchd runs
COMMIT_DELAY = RUN / "commit-delay"  # read by octavia_wsgi.py

API_WORKERS = os.environ.get("SANDBOX_API_WORKERS", "1")
OVN_VERSION = os.environ.get("SANDBOX_OVN", "23.03")
# The OVN whose Debian provides ovs-vswitchd. Beside 23.03 is Open vSwitch 3.1.0, whose userspace
# connection tracker aborts under a burst and so loses the open connections.
SWITCH_VERSION = OVN_VERSION if OVN_VERSION in OVN_SUITES else "25.03"
FEATURES = os.environ.get("SANDBOX_FEATURES", "compatible")
DEBUG = os.environ.get("SANDBOX_DEBUG", "false").lower()

KEYSTONE = "http://127.0.0.1:5000/v3"
NEUTRON = "http://127.0.0.1:9696"
OCTAVIA = "http://127.0.0.1:9876"
NB = "tcp:127.0.0.1:6641"
SB = "tcp:127.0.0.1:6642"
NB_PORTS = (6651, 6652, 6653) if PRODUCTION else (6641,)
SB_PORTS = (6661, 6662, 6663) if PRODUCTION else (6642,)
NB_SERVERS, SB_SERVERS = (
    ",".join(f"tcp:127.0.0.1:{port}" for port in ports) for ports in (NB_PORTS, SB_PORTS)
)
PASSWORD = "sandbox"
CHASSIS = "sandbox"
PUBLIC_GATEWAYS = {"172.24.4.0/24": "172.24.4.1", "2001:db8::/64": "2001:db8::1"}
PLAIN_WORD = re.compile(r"\w[\w.-]*")


def schema(name: str) -> str:
    """It must come from the same root as the programs."""
    return f"{OVN_ROOT if OVN_ROOT.exists() else ''}/usr/share/{name}.ovsschema"


def validate() -> None:
    if not PLAIN_WORD.fullmatch(NAME):
        raise SandboxError(f"SANDBOX_NAME must be a plain word, not {NAME!r}")
    if not re.fullmatch(r"[\w./+-]+", str(HOME)):  # it ends up in shell commands and INI files
        raise SandboxError(f"SANDBOX_HOME must have no spaces or special characters: {HOME}")
    if not re.fullmatch(r"[1-9]\d*", API_WORKERS):
        raise SandboxError(f"SANDBOX_API_WORKERS must be 1 or more, not {API_WORKERS!r}")
    if RELEASE not in IN_SANDBOX:
        choices = ", ".join(IN_SANDBOX)
        raise SandboxError(f"SANDBOX_RELEASE must be one of {choices}, not {RELEASE!r}")
    if OVN_VERSION not in ("23.03", *OVN_SUITES):
        raise SandboxError(f"SANDBOX_OVN must be 23.03, 25.03 or 26.03, not {OVN_VERSION!r}")
    if FEATURES not in ("compatible", "full"):
        raise SandboxError(f"SANDBOX_FEATURES must be compatible or full, not {FEATURES!r}")
    for name in "SANDBOX_DEBUG", "SANDBOX_PRODUCTION":
        if (value := os.environ.get(name, "false")).lower() not in ("true", "false", "1", "0"):
            raise SandboxError(f"{name} must be true or false, not {value!r}")
    # The default is in a world-writable directory, and programs are run from it.
    if HOME.exists() and HOME.stat().st_uid != os.geteuid():
        raise SandboxError(f"{HOME} belongs to another user; set SANDBOX_HOME to another path")
