"""Tests on the kernel datapath: ``tools/test kernel``."""
