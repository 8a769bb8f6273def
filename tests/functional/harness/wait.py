"""Polling, so that no test depends on how fast the machine is."""

from tools.lib.polling import Poller

PATIENCE = 30

_POLLER = Poller(PATIENCE, pause=0.01)
until, becomes, stays, quiet = _POLLER.until, _POLLER.becomes, _POLLER.stays, _POLLER.quiet
