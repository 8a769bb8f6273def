"""Octavia's API in miniature, for uWSGI to load: one request is one driver call."""

import os
import pickle

import uwsgi

from ovn_lb_provider.driver import OvnProviderDriver

from . import octavia_session
from .processes import start_like_octavia

start_like_octavia(os.environ["OCTAVIA_CONF"])
OvnProviderDriver()  # Octavia builds each driver at import, and discards it
LOADED_BY = os.getpid()


def application(environ, start_response):
    method, arguments = pickle.loads(environ["wsgi.input"].read())
    if method == "where":
        result = {"worker": uwsgi.worker_id(), "pid": os.getpid(), "loaded_by": LOADED_BY}
    else:
        result = octavia_session.call_and_commit(getattr(OvnProviderDriver(), method), *arguments)
    start_response("200 OK", [])
    return [pickle.dumps(result)]
