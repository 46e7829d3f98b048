"""Where one row of a model's input has an effect, and which operation spread it to other rows."""

from __future__ import annotations

import weakref
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from ...._host.sites import Site
from ..watching.events import FunctionCall
from ..watching.weak_map import WeakMap
from .twins import TwinRun

Kind = Literal["sequence", "reshape", "normalization", "statistic", "other"]

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("lstm", "gru", "rnn_tanh", "rnn_relu"), "sequence"),
    "multi_head_attention_forward": "sequence",
    **dict.fromkeys(("view", "reshape", "view_as", "reshape_as"), "reshape"),
    **dict.fromkeys(("softmax", "log_softmax", "normalize", "layer_norm"), "normalization"),
    **dict.fromkeys(("mean", "sum", "norm", "linalg_norm", "linalg_vector_norm"), "statistic"),
}
_ADDITIONS = frozenset({"add", "add_", "__add__", "__iadd__"})
# Of the largest change in the output: anything less may be rounding.
_NOTICEABLE = 1e-4


@dataclass(frozen=True)
class Mixer:
    kind: Kind
    name: str
    order: int
    site: Site | None
    # The innermost module that it ran in.
    inside: weakref.ref[nn.Module] | None
    given: tuple[int, ...]
    made: tuple[int, ...]
    # The dimension of what it was given that held the rows.
    axis: int | None

    def module(self) -> nn.Module | None:
        return None if self.inside is None else self.inside()

    @property
    def is_given_one_sequence(self) -> bool:
        return self.kind == "sequence" and (len(self.given) == 2 or 1 in self.given[:2])


class Spread(NamedTuple):
    """Of the changed row in one tensor."""

    # The dimension in which it is still this one index.
    axis: int | None = None
    mixer: Mixer | None = None
    # A reshape that left the rows apart, while another dimension took on their number.
    disguise: Mixer | None = None


class Leak(NamedTuple):
    mixer: Mixer
    rows: int
    largest: float


class SampleInfluence:
    def __init__(self, batch: list[Tensor], model: nn.Module) -> None:
        self.shape = tuple(batch[0].shape)
        self.size = self.shape[0]
        # Late, for what fades along a recurrence, but with a row after it.
        self.row = self.size - 2
        self.functions = 0
        # Whether the model has its own value for each index of the other leading dimension.
        self.has_positions = False
        self._run = TwinRun()
        self._spreads: WeakMap[Tensor, Spread] = WeakMap()
        self._constants: WeakMap[Tensor, None] = WeakMap()
        for buffer in model.buffers():
            self._constants[buffer] = None
        for tensor in batch:
            self._run.begin_with(tensor, self.row)
            self._spreads[tensor] = Spread(0)

    def affects(self, tensor: Tensor) -> bool:
        return tensor in self._run.twins

    def follow(self, call: FunctionCall) -> None:
        self.functions += 1
        inputs = call.inputs()
        affected = [tensor for tensor in inputs if self.affects(tensor)]
        if not affected:
            if all(map(self._is_constant, inputs)) and (inputs or call.name == "arange"):
                for result in call.outputs():
                    self._constants[result] = None
            return
        spreads = [self._spreads[tensor] for tensor in affected]
        if call.name in _ADDITIONS and len(inputs) == 2:
            other = inputs[inputs[0] is affected[0]]
            self.has_positions |= self._are_positions(other, affected[0])
        for result, differs in self._run.repeat(call, inputs):
            self._spreads[result] = self._spread(call, affected[0], spreads, differs)

    def leak_into(self, output: Tensor) -> Leak | None:
        twins, spread = self._run.twins.get(output), self._spreads.get(output)
        if twins is None or spread is None or spread.mixer is None or len(output) % self.size:
            return None
        changes = twins.difference().reshape(self.size, -1).amax(1).tolist()
        least = _NOTICEABLE * max(changes)
        others = [one for row, one in enumerate(changes) if row != self.row and one > least]
        return Leak(spread.mixer, len(others), max(others)) if others else None

    def _is_constant(self, tensor: Tensor) -> bool:
        return type(tensor) is nn.Parameter or tensor in self._constants

    def _are_positions(self, added: Tensor, values: Tensor) -> bool:
        if values.dim() != 3 or self._spreads[values].axis != 0 or not self._is_constant(added):
            return False
        sizes = (1, 1, 1, *added.shape)[-3:]
        return sizes[0] == 1 and sizes[1] > 1 and sizes[2] > 1 and added.stride(-2) != 0

    def _spread(
        self, call: FunctionCall, given: Tensor, before: list[Spread], differs: Tensor
    ) -> Spread:
        touched = {
            axis: _indices(differs, axis)
            for axis, size in enumerate(differs.shape)
            if size % self.size == 0
        }
        for axis, indices in touched.items():
            if differs.shape[axis] == self.size and indices == [self.row]:
                return Spread(axis)
        if mixers := [spread.mixer for spread in before if spread.mixer is not None]:
            first = min(mixers, key=lambda mixer: mixer.order)
            # A statistic of the batch that is appended as a feature is there on purpose.
            is_meant = first.kind == "statistic" and call.name in ("cat", "concat")
            return Spread(mixer=replace(first, kind="other") if is_meant else first)
        mixer, disguise = self._mixer(call, given, before[0].axis, differs), before[0].disguise
        is_merged = any(
            differs.shape[axis] > self.size and len(indices) * self.size <= differs.shape[axis]
            for axis, indices in touched.items()
        )
        if is_merged:
            return Spread(disguise=mixer if mixer.kind == "reshape" else disguise)
        is_sequence_layer = _KINDS.get(call.name) == "sequence"
        return Spread(mixer=disguise if disguise and is_sequence_layer else mixer)

    def _mixer(self, call: FunctionCall, given: Tensor, axis: int | None, made: Tensor) -> Mixer:
        kind = _KINDS.get(call.name, "other")
        if kind == "reshape":
            # Unless a new dimension poses as the batch. A width may happen to equal its size.
            alike = given.shape.count(self.size) - (axis is not None)
            is_usual = made.shape.count(self.size) <= alike
        elif kind == "sequence":
            is_usual = given.dim() not in (2, 3) or axis is None or axis == given.dim() - 1
        else:
            # One weight for each row is attention over a set, or a ranking.
            is_usual = axis is None or (kind == "normalization" and given.numel() == self.size)
        if kind == "sequence" and call.inside and isinstance(call.inside.module, nn.RNNBase):
            # The layer adds a batch dimension to an input without one.
            first = call.inside.argument(0, "input")
            if not is_usual and isinstance(first, Tensor) and first.dim() == 2:
                given, axis = first, self._spreads[first].axis if self.affects(first) else None
                is_usual = axis != 0
        return Mixer(
            "other" if is_usual else kind,
            call.name,
            self.functions,
            call.site,
            None if call.inside is None else weakref.ref(call.inside.module),
            tuple(given.shape),
            tuple(made.shape),
            axis,
        )


def _indices(differs: Tensor, axis: int) -> list[int]:
    others = [other for other in range(differs.dim()) if other != axis]
    flags = differs.view(torch.uint8).amax(others) if others else differs
    return [index for index, flag in enumerate(flags.tolist()) if flag]
