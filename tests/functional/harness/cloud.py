"""All the services of one test, wired together and described in an ``octavia.conf``."""

import itertools
import ssl
import subprocess

from ovn_lb_provider import engine
from ovn_lb_provider.driver import OvnProviderDriver

from . import config, ovsdb, processes, wait
from .keystone import Keystone
from .neutron import Neutron
from .neutron_api import NeutronApi
from .octavia_api import OctaviaApi
from .octavia_db import Store
from .octavia_rest import OctaviaRest
from .octavia_sockets import DriverAgentSockets
from .ovn import AGENT_LOCK, SHARED_LOCK
from .routing import Routing


def self_signed(certificate):
    """Write a certificate and its ``.key`` file, and return a server's context for them."""
    key = certificate.with_suffix(".key")
    request = "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=127.0.0.1"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run(
        [ovsdb.program("openssl"), *request.split(), *files], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


class Cloud:
    """``api`` calls the driver in the test's own process, which is its API worker."""

    def __init__(self, directory, ovn, https=False):
        self.directory, self.ovn = directory, ovn
        self.ca_file = directory / "ca.pem"
        tls = self_signed(self.ca_file) if https else None
        self.keystone = Keystone(tls)
        self.neutron = Neutron(ovn.nb)
        self.routing = Routing(ovn.nb, self.neutron)
        self.neutron_api = NeutronApi(self.keystone, self.neutron, self.routing, tls)
        self.octavia = Store()
        self.octavia_rest = OctaviaRest(self.keystone, self.octavia, tls)
        self.sockets = DriverAgentSockets(directory, self.octavia)
        self.api = OctaviaApi(self.octavia, OvnProviderDriver)
        self.dying_api = self.api.but(driver=processes.DyingDriver, wait=False)
        self.sections = {
            "ovn": {"ovn_nb_connection": ovn.nb.remote, "ovn_sb_connection": ovn.sb.remote},
            "driver_agent": {f"{name}_socket_path": p for name, p in self.sockets.paths.items()},
            "service_auth": config.password(self.keystone),
            "neutron": config.password(self.keystone, "networker"),
        }
        self._children = []
        self._serial = itertools.count(1)
        self.configure()

    def conf(self, name, **ovn_options):
        """Write ``sections`` to a new file, with further ``[ovn]`` options."""
        sections = self.sections | {"ovn": self.sections["ovn"] | ovn_options}
        return config.write(self.directory / f"{name}-{next(self._serial)}.conf", sections)

    def configure(self, **ovn_options):
        """Restart the API worker of this process."""
        engine.shutdown()
        config.load(self.conf("api", **ovn_options))

    def lose_northbound(self):
        """Stop the Northbound database, once this process's API worker has read it."""
        replica = engine.current().nb
        wait.until(lambda: replica.connected)
        self.ovn.nb.stop()
        wait.until(lambda: not replica.connected)

    def _adopt(self, child):
        self._children.append(child)
        return child

    def start_worker(self, **ovn_options):
        return self._adopt(processes.Worker(self.conf("worker", **ovn_options)))

    def start_agent(self, wait_for_lock=True, **ovn_options):
        agent = self._adopt(processes.Agent(self.conf("agent", **ovn_options)))
        if wait_for_lock:
            wait.until(lambda: all(map(self.ovn.nb.lock_is_held, (AGENT_LOCK, SHARED_LOCK))))
        return agent

    def start_sync(self, *flags, **ovn_options):
        return self._adopt(processes.Sync(self.conf("sync", **ovn_options), flags))

    def sync(self, *flags, **ovn_options):
        return self.start_sync(*flags, **ovn_options).finish()

    def is_done_or_waiting(self, sync):
        """Whether a sync has gone as far as it can while Octavia holds a lock."""
        return sync.is_done() or bool(self.sockets.records(sender=sync.pid))

    def expose(self, lb, router):
        """Give a VIP a floating IP, and have a call take it up as the agent would."""
        fip = self.routing.associate(router, lb.vip_port_id)

        def call_and_look():
            self.api.update(lb, name="exposed")
            return fip.address in repr(self.ovn.rows(lb))

        wait.until(call_and_look)
        return fip

    def compared(self):
        """Return the load balancers whose statuses were read, as an agent does after a look."""
        paths = [request.path for request in self.octavia_rest.requests]
        return {path.split("/")[-2] for path in paths if path.endswith("/status")}

    def provider_ports(self):
        return sorted(port["name"] for port in self.neutron.named("ovn-lb-"))

    def probe_ports(self):
        return self.neutron.named("ovn-lb-hm-")

    def close(self):
        for child in self._children:
            child.kill()
            # Shown by pytest when the test has failed.
            print(f"--- {type(child).__name__}\n{child.log()}")
        engine.shutdown()
        self.sockets.stop()
        for service in (self.octavia_rest, self.neutron_api, self.keystone):
            service.close()
