"""`tools/test takeover`: swaps one provider for the other on a cloud that carries traffic.

"The reference" is ovn-octavia-provider, and "ours" is this checkout. swap.py, parked.py and
ignored.py are the three runs. Each is a program that cli.py starts inside the sandbox.
"""
