"""Random topologies, in which packets show whether a load balancer serves whom it should."""
