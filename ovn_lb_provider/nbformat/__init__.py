"""The Northbound format: from rows to a load balancer, and back."""
