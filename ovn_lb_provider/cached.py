"""A ``cached_property`` without a lock."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class cached_property(Generic[T]):
    """A property that is computed on first use, and then stored on the instance.

    Before Python 3.12, ``functools.cached_property`` has one lock for all instances, so threads
    would wait for each other.
    """

    def __init__(self, method: Callable[[Any], T]) -> None:
        self._method = method

    def __get__(self, instance: object, _owner: type) -> T:
        value = vars(instance)[self._method.__name__] = self._method(instance)
        return value
