"""The provider beside a real Octavia of some release. Run by tools/versions."""
