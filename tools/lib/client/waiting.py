"""Polling at the pace of the sandbox's APIs."""

from tools.lib.polling import Poller

TIMEOUT = 40.0

_POLLER = Poller(TIMEOUT, pause=0.2, longest_pause=1.0)
until, eventually, stays = _POLLER.until, _POLLER.becomes, _POLLER.stays
