"""Commands."""

import warnings

# futurist imports eventlet wherever that is installed, which prints a screenful of deprecations.
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    import futurist  # noqa: F401
