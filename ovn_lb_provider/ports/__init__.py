"""The life of the Neutron ports that we make."""
