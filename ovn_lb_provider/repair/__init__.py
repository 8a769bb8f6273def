"""Finding and repairing differences between Octavia and OVN: sync, audit, recovery and orphans."""
