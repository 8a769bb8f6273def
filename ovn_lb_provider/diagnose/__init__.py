"""What ``octavia-ovn-status`` finds out."""
