"""The commands for status and sync, the prober's service, and Neutron's plugin."""

import warnings

# The ovs library imports eventlet if that is installed, which prints a screenful of deprecations.
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import ovs.poller  # noqa: F401
