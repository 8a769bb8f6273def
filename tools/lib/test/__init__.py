"""tools/test: runs the checks and the tests."""
