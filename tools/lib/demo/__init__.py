"""tools/demo: builds a load balancer in the sandbox, and sends packets through it."""
