"""The sandbox: real Keystone, Neutron, Octavia, MariaDB and OVN on one machine.

Each sandbox has its own network, mount, PID and UTS namespaces, a private /run and an overlay on
/etc. Services use their usual paths and loopback ports, and no packet can leave, which is why
they can do without real passwords. This package runs before any venv exists, so it uses only the
standard library.
"""
