"""The diagnoses behind ``octavia-ovn-status``: its commands ``check``, ``list`` and ``show``."""
