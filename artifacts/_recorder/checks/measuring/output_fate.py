"""Follows a model's outputs, to tell an evaluation from a teacher, a probe or repeated draws."""

from __future__ import annotations

from collections import Counter

from torch import Tensor

from ...._torch import autograd_graph, internals
from ..watching.events import Backward, Call, FunctionCall, ModuleCall
from ..watching.weak_map import WeakMap
from .elements import readable
from .fingerprints import Fingerprint, fingerprint

# A GAN's iteration has up to three backward passes, and any may use the outputs.
_PASSES = 3
_DRAWS = 3
_MAX_CALLS = 256
_MAX_FUNCTIONS = 10_000
_MAX_COMPARED = 2**20

_COMPARISONS = frozenset(
    {"eq", "__eq__", "ne", "__ne__", "isclose", "sub", "__sub__", "__rsub__", "kl_div"}
    | {"cross_entropy", "binary_cross_entropy", "binary_cross_entropy_with_logits"}
)
_READINGS = frozenset({"item", "tolist", "numpy", "__array__", "__float__"})
_SPREADS = frozenset({"std", "var", "std_mean", "var_mean"})


class Fate:
    """Of the calls that one line makes to one model, until a few backward passes have gone by."""

    def __init__(self, first_pass: int) -> None:
        self.first_pass = first_pass
        self.calls = 0
        # They went into a gradient, or were draws of a random prediction.
        self.is_excused = False
        self.is_scored = False
        self.is_read = False
        # Whether it was called again after a backward pass, and then with anything new.
        self.recurs = False
        self.recurs_with_new_input = False
        self._functions = 0
        self._inputs: Counter[Fingerprint] = Counter()
        self._derived: WeakMap[Tensor, None] = WeakMap()
        self._nodes: set[int | None] = set()

    @property
    def is_too_long(self) -> bool:
        return self.calls >= _MAX_CALLS or self._functions >= _MAX_FUNCTIONS

    def is_over(self, passes: int) -> bool:
        return self.is_excused or self.is_too_long or passes >= self.first_pass + _PASSES

    def called(self, call: ModuleCall, passes: int) -> None:
        self.calls += 1
        given = fingerprint((*call.args, *call.kwargs.values()))
        if passes > self.first_pass:
            self.recurs = True
            self.recurs_with_new_input |= given not in self._inputs
        else:
            self._inputs[given] += 1
            self.is_excused |= self._inputs[given] >= _DRAWS
        if self.calls == 1 and not call.grad_enabled:
            self.is_excused |= any(map(_is_tiled, call.inputs()[:1]))
        for output in call.outputs():
            self._derived[output] = None
            if (node := autograd_graph.node_of(output)) is not None:
                self._nodes.add(internals.sequence_number(node))

    def other_model_returned(self, call: ModuleCall) -> None:
        """What it did inside may not have been heard. A criterion returns a single number."""
        inputs = call.inputs()
        if self._pass_on(inputs, call) and any(_is_number(out) for out in call.outputs()):
            self.is_scored |= self._has_reference(inputs)

    def function_returned(self, call: FunctionCall) -> None:
        self._functions += 1
        name, inputs = call.name, call.inputs()
        if not self._pass_on(inputs, call):
            return
        is_number = isinstance(call.result, Tensor) and _is_number(call.result)
        if name == "grad" or (name in _SPREADS and not is_number):
            self.is_excused = True
        elif name == "__setitem__":
            self._derived[inputs[0]] = None
        elif name in _COMPARISONS or name.endswith("_loss"):
            self.is_scored |= self._has_reference(inputs)
        self.is_read |= is_number or name in _READINGS

    def backward_starts(self, backward: Backward) -> None:
        self.is_excused |= any(loss in self._derived for loss in backward.losses)
        if self._nodes and not self.is_excused:
            numbers = map(internals.sequence_number, autograd_graph.nodes(backward.losses))
            self.is_excused = not self._nodes.isdisjoint(numbers)

    def _pass_on(self, inputs: list[Tensor], call: Call) -> bool:
        if not any(tensor in self._derived for tensor in inputs):
            return False
        for output in call.outputs():
            self._derived[output] = None
        return True

    def _has_reference(self, inputs: list[Tensor]) -> bool:
        return any(tensor not in self._derived and not _is_number(tensor) for tensor in inputs)


def _is_tiled(batch: Tensor) -> bool:
    """Whether it holds the same samples several times over, to draw for them all at once."""
    values = readable(batch)
    if values is None or values.dim() < 2 or values.numel() > _MAX_COMPARED:
        return False
    first, last = ((values == row).flatten(1).all(1).sum().item() for row in values[[0, -1]])
    return first == last >= _DRAWS and not len(values) % first


def _is_number(tensor: Tensor) -> bool:
    return tensor.dim() == 0
