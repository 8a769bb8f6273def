"""An index over the rows of an OVSDB table, so that a look-up does not slow as the cloud grows."""

import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any
from uuid import UUID

Keys = Callable[[Any], Iterable[Hashable]]  # returns a row's keys


class Remembered:
    """An IDL row whose columns are converted once. The IDL converts one anew at every access."""

    def __init__(self, row: Any) -> None:
        self.row = row

    def __getattr__(self, column: str) -> Any:
        value = self.__dict__[column] = getattr(self.row, column)
        return value


class Index:
    """Maps keys to row UUIDs. A row may have many keys, whereas the IDL's own indexes allow one."""

    def __init__(self, keys: Keys) -> None:
        self._make_keys = keys
        self._keys: dict[UUID, tuple[Hashable, ...]] = {}
        self._rows: dict[Hashable, list[UUID]] = {}

    def update(self, uuid: UUID, row: Any | None) -> tuple[set[Hashable], set[Hashable]]:
        """Index the row's new state, or with None its deletion. Returns its old and new keys."""
        old = set(self._keys.pop(uuid, ()))
        keys = () if row is None else self._make_keys(row)
        new = {sys.intern(key) if type(key) is str else key for key in keys}
        for key in old - new:
            self._rows[key].remove(uuid)
            if not self._rows[key]:
                del self._rows[key]
        for key in new - old:
            self._rows.setdefault(key, []).append(uuid)
        if new:
            self._keys[uuid] = tuple(new)
        return old, new

    def beyond(self, rows: Mapping[UUID, Any]) -> set[UUID]:
        """Return the UUIDs that are in the index but not in ``rows``."""
        return self._keys.keys() - rows.keys()

    def keys_of(self, uuid: UUID) -> tuple[Hashable, ...]:
        return self._keys.get(uuid, ())

    def keys(self) -> list[Hashable]:
        return list(self._rows)

    def __getitem__(self, key: Hashable) -> list[UUID]:
        return self._rows.get(key, [])
