"""Look-ups in a replica that cost the same in a cloud of any size."""

import sys
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any
from uuid import UUID

Keys = Callable[[Any], Iterable[Hashable]]


class Index:
    """From keys to rows, with any number of keys a row. The IDL's own indexes take only one."""

    def __init__(self, keys: Keys) -> None:
        self._keys_of = keys
        self._keys: dict[UUID, tuple[Hashable, ...]] = {}
        self._rows: dict[Hashable, list[UUID]] = {}

    def update(self, uuid: UUID, row: Any | None) -> tuple[set[Hashable], set[Hashable]]:
        """Note a row's new state, or its deletion. Returns its old keys and its new ones."""
        old = set(self._keys.pop(uuid, ()))
        keys = () if row is None else self._keys_of(row)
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
        """The indexed rows that are not among these."""
        return self._keys.keys() - rows.keys()

    def __getitem__(self, key: Hashable) -> list[UUID]:
        return self._rows.get(key, [])
