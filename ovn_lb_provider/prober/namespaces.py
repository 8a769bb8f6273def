"""Network namespaces without a name, each of which lasts as long as a descriptor of it is open.

A thread enters a namespace by itself, and a socket stays in the namespace where it was made.
Python has ``os.setns`` and ``os.unshare`` only from 3.12.
"""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator

_LIBC = ctypes.CDLL(None, use_errno=True)
_CLONE_NEWNET = 0x40000000


def libc(name: str, *arguments: int) -> None:
    """Call a function of the C library that returns 0 on success, or raise ``OSError``."""
    if getattr(_LIBC, name)(*arguments):
        raise OSError(error := ctypes.get_errno(), f"{name}: {os.strerror(error)}")


def leave() -> None:
    """Move this thread into a new, empty namespace."""
    libc("unshare", _CLONE_NEWNET)


def create() -> int:
    """Return the descriptor of a new, empty namespace."""
    with inside(_host()):
        leave()
        return _current()


@contextlib.contextmanager
def inside(namespace: int) -> Iterator[None]:
    """Keep this thread, and the programs that it starts, in the namespace during the block."""
    host = _host()
    libc("setns", namespace, _CLONE_NEWNET)
    try:
        yield
    finally:
        libc("setns", host, _CLONE_NEWNET)


@functools.cache
def _host() -> int:
    """The descriptor of the namespace in which the process started."""
    return _current()


def _current() -> int:
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)
