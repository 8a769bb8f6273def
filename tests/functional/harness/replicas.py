"""The provider's replica of a database, with nothing of the provider around it."""

import contextlib

from ovn_lb_provider.settings import Database, Tls

from . import wait


@contextlib.contextmanager
def opened(kind, *remotes, authority=None):
    tls = authority and Tls(*authority.options("nb").values())
    database = Database(remotes, tls, wait.PATIENCE, retry_max_interval=1, probe_interval=60000)
    with contextlib.closing(kind(database)) as replica:
        replica.start()
        replica.wait(wait.PATIENCE)
        yield replica
