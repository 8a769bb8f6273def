"""Real OVN databases, and stand-ins for the OpenStack services around the provider."""
