"""tools/benchmark: measures this provider, ovn-octavia-provider, and Octavia by itself."""
