"""What ``octavia-ovn-status check`` finds out."""
