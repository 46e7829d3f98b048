"""Repeats a model's torch functions on two copies of its input that differ in one row.

Only torch's own operations run again, on our tensors and without gradients. So no code of the
user's does, and their graph, buffers and generators stay as they are.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from ...._devices.allocator import is_short_of_room
from ...._host.muting import warnings_ignored
from ...._torch import operations, trees
from ...._values.text import format_size
from ...relevance import may_draw
from ..watching.events import FunctionCall
from ..watching.weak_map import WeakMap
from .elements import is_readable

_MAX_TENSOR_BYTES = 32_000_000
_MAX_BYTES = 256_000_000

_PROPERTIES = frozenset({"T", "mT", "data"})
# Integers are followed only as far as the first floats: any others may be sizes or indices.
_ON_INTEGERS = frozenset(
    {"embedding", "one_hot", "to", "long", "float", "div", "__truediv__", "clone", "contiguous"}
    | {"t", "T", "transpose", "permute", "view", "reshape", "flatten", "squeeze", "unsqueeze"}
    | {"__getitem__"}
)
# These write to buffers. BatchNorm also mixes samples by design, so all pass their input on.
_KEEPS_STATISTICS = re.compile("batch_norm|instance_norm|fake_quant")
# Their only float argument that may draw is the rate of dropout.
_HAS_DROPOUT = re.compile("attention|lstm|gru|rnn")
# On values that the run itself never had, these may set off an assert on a device, or crash.
_FRAGILE = re.compile("loss|entropy|eig|svd|lstsq")


class NoRoom(Exception):
    """Its message says why the run cannot spare the memory."""


@dataclass
class Twins:
    """What a tensor is for the batch as it was, and for the batch with one row replaced."""

    plain: Tensor
    changed: Tensor

    def difference(self) -> Tensor:
        if not self.plain.is_floating_point():
            return self.plain != self.changed
        return (self.plain - self.changed).abs_().nan_to_num_(0.0, 0.0)


class TwinRun:
    def __init__(self) -> None:
        self.twins: WeakMap[Tensor, Twins] = WeakMap()
        self._bytes = 0

    def begin_with(self, batch: Tensor, row: int) -> None:
        """The row becomes a copy of the first, so that its values are valid ones."""
        _require_room(batch)
        twins = Twins(batch.detach().clone(), batch.detach().clone())
        twins.changed[row] = twins.plain[0]
        self.twins[batch] = twins

    def repeat(self, call: FunctionCall, inputs: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Returns each result that the row affects, with a mask of where."""
        results = [call.args[0]] if call.name == "__setitem__" else call.outputs()
        if not results or not all(map(_is_usable, (*inputs, *results))):
            return []
        for result in results:
            _require_room(result)
        pairs = self._run(call, inputs, results)
        affected = []
        for result, twins in zip(results, pairs, strict=False):
            is_alike = twins.plain.shape == twins.changed.shape == result.shape
            differs = twins.difference() > 0 if is_alike else None
            # Equal twins may also be views of the user's own tensor, which we must never write.
            if differs is None or not differs.any():
                self.twins.pop(result)
            elif result.is_floating_point() or not inputs[0].is_floating_point():
                self._keep(result, twins)
                affected.append((result, differs))
        return affected

    def _run(self, call: FunctionCall, inputs: list[Tensor], results: list[Tensor]) -> list[Twins]:
        name, first = call.name, self.twins.get(inputs[0])
        draws = may_draw(name) and name != "normalize" and not _HAS_DROPOUT.search(name)
        if draws or _KEEPS_STATISTICS.search(name):
            return [first] if first is not None and not name.endswith("_like") else []
        if name in _PROPERTIES and first is not None:
            return [Twins(getattr(first.plain, name), getattr(first.changed, name))]
        if not _is_repeatable(call):
            return []
        written = inputs[0] if results[0] is inputs[0] else None
        try:
            with warnings_ignored():
                plain, changed = (self._call(call, inputs[0], written, side) for side in (0, 1))
        except (RuntimeError, ValueError, TypeError, IndexError):
            return []
        return [Twins(*pair) for pair in zip(plain, changed, strict=True)]

    def _call(
        self, call: FunctionCall, first: Tensor, written: Tensor | None, side: int
    ) -> list[Tensor]:
        def stand_in(tensor: Tensor) -> Tensor:
            twins = self.twins.get(tensor)
            if twins is not None and (
                tensor.is_floating_point() or (tensor is first and call.name in _ON_INTEGERS)
            ):
                return twins.changed if side else twins.plain
            return tensor.detach().clone() if tensor is written else tensor.detach()

        args, kwargs = trees.replace((call.args, call.kwargs), Tensor, stand_in)
        if _HAS_DROPOUT.search(call.name):
            args = tuple(0.0 if type(value) is float else value for value in args)
            kwargs = {key: 0.0 if "dropout" in key else value for key, value in kwargs.items()}
        result = call.function(*args, **kwargs)
        return [args[0]] if call.name == "__setitem__" else trees.flatten(result, Tensor)

    def _keep(self, result: Tensor, twins: Twins) -> None:
        """The oldest go first. What they would still have affected is then missed."""
        self.twins[result] = twins
        self._bytes += 2 * result.nbytes
        if self._bytes <= _MAX_BYTES:
            return
        living = [(tensor, 2 * tensor.nbytes) for tensor, _ in self.twins.items()]
        self._bytes = sum(size for _, size in living)
        for tensor, size in living:
            if self._bytes > _MAX_BYTES // 2:
                self.twins.pop(tensor)
                self._bytes -= size


def _is_usable(tensor: Tensor) -> bool:
    """An empty one, as a cache begins, has nothing to read but does no harm."""
    return is_readable(tensor) or (type(tensor) is Tensor and not tensor.numel())


def _require_room(tensor: Tensor) -> None:
    if tensor.nbytes > _MAX_TENSOR_BYTES:
        raise NoRoom(f"an activation is larger than {format_size(_MAX_TENSOR_BYTES)}")
    device = tensor.device
    if not tensor.is_cpu and is_short_of_room(device.type, device.index or 0, _MAX_BYTES):
        raise NoRoom("the device has too little memory to spare")


def _is_repeatable(call: FunctionCall) -> bool:
    options: dict[str, Any] = call.kwargs
    if options.get("out") is not None or options.get("max_norm") is not None:
        return False
    if _FRAGILE.search(call.name):
        return False
    is_private = call.name.startswith("_") and not call.name.startswith("__")
    return not is_private and operations.path_of(call.function) is not None
