"""`tools/test releases`: installs the provider beside real Octavia releases, and tests it there.

cli.py makes each installation, and runs test_octavia.py with that installation's interpreter.
"""
