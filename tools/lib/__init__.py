"""The code of the commands in tools/, a package for each, and what they share with the tests."""
