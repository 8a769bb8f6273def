"""A cache of Neutron's answers.

A value that was found does not expire. A *miss*, the answer that something does not exist, is
stored as None and expires after a minute.
"""

import threading
from collections.abc import Collection, Mapping
from typing import Generic, TypeVar

import cachetools

K = TypeVar("K")
V = TypeVar("V")

_REMEMBERED = 100_000  # entries
_MISS_REMEMBERED = 60  # seconds


class Cache(Generic[K, V]):
    def __init__(self) -> None:
        self._found: cachetools.LRUCache[K, V] = cachetools.LRUCache(_REMEMBERED)
        self._missed: cachetools.TTLCache[K, None] = cachetools.TTLCache(
            _REMEMBERED, _MISS_REMEMBERED
        )
        self._lock = threading.Lock()

    def recall(self, keys: Collection[K], *, misses: bool = True) -> dict[K, V | None]:
        """Return the cached answers for these keys. A key without a cached answer is left out.

        A cached miss has the value None, and is left out too if ``misses`` is false.
        """
        with self._lock:
            missed = dict.fromkeys(key for key in keys if misses and key in self._missed)
            return missed | {key: self._found[key] for key in keys if key in self._found}

    def has(self, keys: Collection[K]) -> bool:
        """Whether every key has a cached answer, be it a value or a miss."""
        return self.recall(keys).keys() >= set(keys)

    def keep(self, answers: Mapping[K, V | None]) -> None:
        """Store the answers. None records a miss, but does not replace a value found earlier."""
        with self._lock:
            for key, answer in answers.items():
                if answer is None:
                    self._missed[key] = None
                else:
                    self._found[key] = answer
