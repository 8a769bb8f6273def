"""What a user sees: real Keystone, Neutron, Octavia and packets. Run by `tools/test e2e`."""
