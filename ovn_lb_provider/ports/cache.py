"""Neutron's answers, kept for a process's lifetime. That something was not found expires."""

import threading
from collections.abc import Collection, Mapping
from typing import Generic, TypeVar

import cachetools

K = TypeVar("K")
V = TypeVar("V")

_REMEMBERED = 100_000
_MISS_REMEMBERED = 60  # seconds


class Cache(Generic[K, V]):
    """A value of None is a miss."""

    def __init__(self) -> None:
        self._found: cachetools.LRUCache[K, V] = cachetools.LRUCache(_REMEMBERED)
        self._missed: cachetools.TTLCache[K, None] = cachetools.TTLCache(
            _REMEMBERED, _MISS_REMEMBERED
        )
        self._lock = threading.Lock()

    def recall(self, keys: Collection[K], *, misses: bool = True) -> dict[K, V | None]:
        with self._lock:
            missed = dict.fromkeys(key for key in keys if misses and key in self._missed)
            return missed | {key: self._found[key] for key in keys if key in self._found}

    def has(self, keys: Collection[K]) -> bool:
        return self.recall(keys).keys() >= set(keys)

    def keep(self, answers: Mapping[K, V | None]) -> None:
        with self._lock:
            for key, answer in answers.items():
                if answer is None:
                    self._missed[key] = None
                else:
                    self._found[key] = answer
