"""What tools/demo runs."""
