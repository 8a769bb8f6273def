"""The OVN databases."""
