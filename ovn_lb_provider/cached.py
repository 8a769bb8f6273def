"""A ``cached_property`` without a lock."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")


class cached_property(Generic[T]):
    """Before Python 3.12, the standard one makes all instances wait for each other."""

    def __init__(self, method: Callable[[Any], T]) -> None:
        self._method = method

    def __get__(self, instance: object, _owner: type) -> T:
        value = vars(instance)[self._method.__name__] = self._method(instance)
        return value
