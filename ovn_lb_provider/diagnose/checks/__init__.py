"""The checks of ``octavia-ovn-status check``. ``runner`` has the table of them all."""
