"""What the provider relies on in Neutron and Octavia, asserted of stand-ins and real ones alike.

Each tier imports the classes and gives them a fixture, ``site``, with:

``conf(role)``
    a parsed configuration whose user, "admin", "service" or "ordinary", is not in the tenant's
    project
``project_id``, ``subnet``
    the tenant's, and a fresh subnet of theirs, 10.0.0.0/24
``floating_ip()``
    the id of a new one of the tenant's
``balancer()``
    a new one of the tenant's, ACTIVE: its ``id``, ``listener``, ``pool`` and ``spare_pool``
``delete(balancer)``
    returns once it is DELETED
``no_port_quota()``, ``octavia_without(setting)``
    context managers
"""

import pytest

pytest.register_assert_rewrite(f"{__name__}.neutron", f"{__name__}.octavia")
