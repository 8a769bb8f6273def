"""Finds out, by trying, what the provider's credentials may read in Neutron and Octavia.

Every request here gets the full length of ``deadline`` again.
"""

import uuid
from collections.abc import Collection
from typing import Any

from keystoneauth1.identity import BaseIdentityPlugin

from ovn_lb_provider.clients.neutron import Neutron, batches
from ovn_lb_provider.clients.octavia import Octavia
from ovn_lb_provider.deadline import Deadline

# Under Neutron's default policy, these roles reach every project's ports.
_PORT_ROLES = {"admin", "service"}
_OCTAVIA_POLICY = "os_load-balancer_api:"


def hidden_by_neutron(neutron: Neutron, deadline: Deadline) -> list[str]:
    """Which of "port", "subnet" and "floatingip" the credentials cannot see in other projects.

    Neutron never refuses a list: it leaves out what its policy hides. So this takes a sample of
    ports, and asks for the subnets and floating IPs that they refer to. If the sample has nothing
    of another project's, the token's roles are compared with the default policy.
    """
    ports = neutron.sample_ports(deadline.renewed())
    fip_ports = neutron.sample_ports(deadline.renewed(), device_owner="network:floatingip")
    project, roles = _project_and_roles(neutron)

    subnet_ids = {id for port in ports for id in port.addresses.values()}
    subnets = _projects(neutron, "/subnets", subnet_ids, deadline)
    fip_ids = {port.device_id for port in fip_ports} - {"PENDING"}
    fips = _projects(neutron, "/floatingips", fip_ids, deadline)
    # A port on one of the project's own subnets proves nothing: a network's owner sees them all.
    sees_ports = bool(roles & _PORT_ROLES) or any(
        project not in (port.project_id, *map(subnets.get, port.addresses.values()))
        for port in ports
    )
    sees = {
        "port": sees_ports,
        # Finding the subnets is not enough, since everybody sees a shared one.
        "subnet": subnets.keys() == subnet_ids and sees_ports,
        "floatingip": bool(set(fips.values()) - {project})
        or ("admin" in roles and fips.keys() == fip_ids),
    }
    return [kind for kind, seen in sees.items() if not seen]


def _project_and_roles(neutron: Neutron) -> tuple[str | None, set[str]]:
    """The token's project and roles. Call this after a request, or it has to ask Keystone.

    Without Keystone, as with noauth, the project is None and every caller is an admin.
    """
    session = neutron.service.client().session
    if not isinstance(session.auth, BaseIdentityPlugin):
        return None, {"admin"}
    token = session.auth.get_access(session)
    return token.project_id, {role.lower() for role in token.role_names or ()}


def _projects(
    neutron: Neutron, path: str, ids: Collection[str], deadline: Deadline
) -> dict[str, str]:
    """The project of each of these objects that Neutron shows, by the object's id."""
    fields = ["id", "project_id"]
    return {
        each["id"]: each["project_id"]
        for some in batches(ids)
        for each in neutron.service.list(path, deadline.renewed(), id=some, fields=fields)
    }


def denied_by_octavia(octavia: Octavia, deadline: Deadline) -> list[str]:
    """The names of the policies that the provider needs and the credentials lack.

    If a policy for listing is lacking, only those are returned. A policy for reading one object
    is tried on the first load balancer or pool, and is not tried in a cloud that has none.
    """
    other_project = uuid.uuid4().hex
    if lists := [
        f"{kind}:get_all-global"
        for kind in ("loadbalancer", "listener", "pool")
        if not octavia.allows(f"/{kind}s", deadline.renewed(), project_id=other_project, limit=1)
    ]:
        return [_OCTAVIA_POLICY + rule for rule in lists]
    paths = {}
    if lb := _first(octavia, "loadbalancers", deadline):
        paths["loadbalancer:get_one"] = f"/loadbalancers/{lb['id']}"
        paths["loadbalancer:get_status"] = f"/loadbalancers/{lb['id']}/status"
    if pool := _first(octavia, "pools", deadline):
        paths["pool:get_one"] = f"/pools/{pool['id']}"
        paths["member:get_all"] = f"/pools/{pool['id']}/members"
        if monitor_id := pool.get("healthmonitor_id"):
            paths["healthmonitor:get_one"] = f"/healthmonitors/{monitor_id}"
    return [
        _OCTAVIA_POLICY + rule
        for rule, path in paths.items()
        if not octavia.allows(path, deadline.renewed())
    ]


def _first(octavia: Octavia, collection: str, deadline: Deadline) -> dict[str, Any] | None:
    """The first item of a collection, or None if it is empty."""
    page = octavia.service.call("GET", f"/{collection}", deadline.renewed(), limit=1)
    return next(iter(page[collection]), None)
