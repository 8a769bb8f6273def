"""Gives Octavia 14 the module octavia.wsgi.api, which later releases have. Loaded by uWSGI."""

import importlib.util
import sys
import types

from octavia.api import app

if not importlib.util.find_spec("octavia.wsgi"):
    module = sys.modules["octavia.wsgi.api"] = types.ModuleType("octavia.wsgi.api")
    module.application = app.setup_app()
