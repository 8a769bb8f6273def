"""Load balancers, changes to them and their statuses, as frozen values."""
