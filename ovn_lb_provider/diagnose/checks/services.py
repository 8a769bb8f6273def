"""The checks of the driver agent's sockets, and of the access to Neutron and Octavia."""

from oslo_config import cfg

from ovn_lb_provider import settings
from ovn_lb_provider.clients.neutron import Neutron
from ovn_lb_provider.clients.octavia import Octavia
from ovn_lb_provider.clients.sockets import Sockets
from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.diagnose.checks import permissions
from ovn_lb_provider.diagnose.checks.outcome import Level, Outcome

# For each kind of object that Neutron may hide: its name in a message, what then fails, and the
# policies that the provider needs for it.
_NEUTRON_NEEDS = {
    "port": (
        "ports",
        "no VIP port can be made",
        "get_port, create_port, update_port, delete_port",
    ),
    "subnet": ("subnets", "members' networks are neither attached nor probed", "get_subnet"),
    "floatingip": (
        "floating IPs",
        "a former member's floating IP is not distributed again",
        "get_floatingip, update_floatingip",
    ),
}


def sockets(conf: cfg.ConfigOpts) -> Outcome:
    """Check that the driver agent answers on its get and status sockets. Raises if not."""
    client = Sockets(conf)
    client.balancer("none")
    client.try_status()
    return Outcome(Level.OK, "the driver agent answers on its status and get sockets")


def neutron(conf: cfg.ConfigOpts) -> Outcome:
    """Check that Neutron shows other projects' objects. Hidden floating IPs are only a warning."""
    limit = settings.timing(conf).request
    client = Neutron(conf, limit)
    hidden = permissions.hidden_by_neutron(client, Deadline(limit))
    at = f"Neutron at {client.service.endpoint()}"
    if not hidden:
        return Outcome(Level.OK, f"{at} shows every project's ports, subnets and floating IPs")
    things, losses, policies = zip(*(_NEUTRON_NEEDS[kind] for kind in hidden), strict=True)
    return Outcome(
        Level.WARNING if hidden == ["floatingip"] else Level.FAILURE,
        f"{at} hides other projects' {', '.join(things)}, so {losses[0]}",
        f"Give the [neutron] credentials the admin role, or the policies {', '.join(policies)}.",
    )


def octavia(conf: cfg.ConfigOpts) -> Outcome:
    """Check that ``[service_auth]`` may read every project's load balancers, and warn if not."""
    limit = settings.timing(conf).request
    client = Octavia(conf, limit)
    if denied := permissions.denied_by_octavia(client, Deadline(limit)):
        return Outcome(
            Level.WARNING,
            "recovery, audit and sync cannot read other projects' load balancers",
            f"Give the [service_auth] credentials the admin role, or the policies "
            f"{', '.join(denied)}.",
        )
    return Outcome(
        Level.OK,
        f"[service_auth] can read every project's load balancers at {client.service.endpoint()}",
    )
