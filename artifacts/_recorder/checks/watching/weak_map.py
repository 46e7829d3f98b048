"""Notes on the user's objects that neither keep them alive nor call their `__eq__`."""

import weakref
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from torch import Tensor

from ...._torch.internals import hide_from_dynamo
from ...tensor_refs import TensorRef

Key = TypeVar("Key")
Value = TypeVar("Value")


class WeakMap(Generic[Key, Value]):
    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], Value]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def __contains__(self, key: Key) -> bool:
        return id(key) in self._entries

    def __getitem__(self, key: Key) -> Value:
        return self._entries[id(key)][1]

    def __setitem__(self, key: Key, value: Value) -> None:
        entries, number = self._entries, id(key)
        if number in entries:
            entries[number] = (entries[number][0], value)
            return

        def forget(_reference: object) -> None:
            entries.pop(number, None)

        # The object may be freed in the middle of a compiled function.
        hide_from_dynamo(forget.__code__, callees_too=True)
        kind: Any = TensorRef if isinstance(key, Tensor) else weakref.ref
        entries[number] = (kind(key, forget), value)

    def get(self, key: Key) -> Value | None:
        entry = self._entries.get(id(key))
        return None if entry is None else entry[1]

    def setdefault(self, key: Key, value: Value) -> Value:
        if key not in self:
            self[key] = value
        return self[key]

    def pop(self, key: Key) -> Value | None:
        entry = self._entries.pop(id(key), None)
        return None if entry is None else entry[1]

    def clear(self) -> None:
        self._entries.clear()

    def items(self) -> Iterator[tuple[Key, Value]]:
        for reference, value in list(self._entries.values()):
            if (key := reference()) is not None:
                yield key, value
