"""The tests. Each folder is a step of tools/test, but for contract/, which two steps share."""
