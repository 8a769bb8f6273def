"""The commands test, sandbox, demo and benchmark. Their code is in lib/."""
