"""`tools/test tempest`: OpenStack's own tests of Octavia's API, against this provider."""
