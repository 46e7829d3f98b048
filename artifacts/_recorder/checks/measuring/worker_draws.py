"""What a forked DataLoader worker's first batch did to its random generators.

The first two workers read the states before and after that batch, and leave them in memory that
they share with the loader's process. They draw nothing.
"""

import marshal
import mmap
import os
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch.utils.data import get_worker_info

from ...._containment import contained
from ...._host.stand_ins import StandIns, unseen_by_warnings
from ...._host.tracebacks import drop_own_frame
from ...._values import peek
from ...._values.text import code
from .generators import generators_within, global_generators, state_of

_FETCHERS = "torch.utils.data._utils.fetch", ("_MapDatasetFetcher", "_IterableDatasetFetcher")
_WORKERS, _SLOT_BYTES, _MAX_DRAWS = 2, 2048, 8
_LENGTH = struct.Struct("I")


class Draw(NamedTuple):
    before: int | None
    after: int
    # Whether the batch can only have advanced it. Else it may be seeded by index, on purpose.
    is_stream: bool
    # Whether it is the dataset's own, and so is not seeded by torch.
    is_held: bool


class FirstBatch(NamedTuple):
    indices: int
    # By the generator's name, for those whose state changed.
    draws: dict[str, Draw]


class WorkerDraws:
    """Workers that are forked between `open` and `close` answer."""

    opened: "WorkerDraws | None" = None

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _WORKERS * _SLOT_BYTES)

    def open(self) -> None:
        WorkerDraws.opened = self

    @staticmethod
    def close() -> None:
        WorkerDraws.opened = None

    def of(self, worker: int) -> FirstBatch | None:
        start = worker * _SLOT_BYTES
        (length,) = _LENGTH.unpack_from(self._memory, start)
        if not length:
            return None
        indices, draws = marshal.loads(self._memory[start + _LENGTH.size :][:length])
        return FirstBatch(indices, {name: Draw(*draw) for name, draw in draws.items()})

    def answer(self, worker: int, indices: int, draws: dict[str, tuple[Any, ...]]) -> None:
        start, encoded = worker * _SLOT_BYTES, marshal.dumps((indices, draws))
        if _LENGTH.size + len(encoded) <= _SLOT_BYTES:
            self._memory[start + _LENGTH.size : start + _LENGTH.size + len(encoded)] = encoded
            _LENGTH.pack_into(self._memory, start, len(encoded))


class _State(NamedTuple):
    generator: Any
    state: int
    seed: int | None
    is_held: bool


def _states(fetcher: object) -> dict[str, _State]:
    parts = peek.attributes(fetcher)
    roots = {name: parts.get(name) for name in ("dataset", "collate_fn", "dataset_iter")}
    held = {code(path): one for path, one in generators_within(roots).items()}
    return {
        name: _State(one, state_of(one), _seed_of(one), name in held)
        for name, one in (held | global_generators()).items()
    }


def _seed_of(generator: Any) -> int | None:
    return generator.initial_seed() if peek.is_a(generator, torch.Generator) else None


def _draws(before: dict[str, _State], after: dict[str, _State]) -> dict[str, tuple[Any, ...]]:
    draws: dict[str, tuple[Any, ...]] = {}
    for name, now in after.items():
        then = before.get(name)
        if (then is None or then.state != now.state) and len(draws) < _MAX_DRAWS:
            is_same = then is not None and then.generator is now.generator and then.seed == now.seed
            has_no_seed_method = not hasattr(now.generator, "seed") or now.seed is not None
            is_stream = is_same and (has_no_seed_method or not now.is_held)
            draws[name] = then and then.state, now.state, is_stream, now.is_held
    return draws


def _watch_first_batch() -> None:
    shared, WorkerDraws.opened = WorkerDraws.opened, None
    if shared is None:
        return
    stand_ins = StandIns()

    def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
        def fetch(fetcher: object, indices: Any) -> Any:
            stand_ins.remove()
            worker, before = get_worker_info(), None
            if worker is not None and worker.id < _WORKERS:
                with contained():
                    before = _states(fetcher)
            try:
                batch = original(fetcher, indices)
            except BaseException as error:
                drop_own_frame(error)
                raise
            if worker is not None and before is not None:
                with contained():
                    shared.answer(worker.id, _digest(indices), _draws(before, _states(fetcher)))
            return batch

        fetch.__code__ = unseen_by_warnings(fetch.__code__)
        return fetch

    module, names = _FETCHERS
    for name in names:
        with suppress(AttributeError):
            stand_ins.put(getattr(sys.modules.get(module), name), "fetch", wrap)


def _digest(indices: Any) -> int:
    items = indices if type(indices) is list else [indices]
    return hash(tuple(int(item) for item in items if type(item) is int or _is_numpy_int(item)))


def _is_numpy_int(value: Any) -> bool:
    return peek.is_numpy_scalar(value) and value.dtype.kind in "iu"


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watch_first_batch)
