"""Tests that need several hosts: ``tools/test production``."""
