"""Follows values from the weights to the loss through one pass, also where the graph does not."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor
from torch.autograd.function import BackwardCFunction

from ...._host.sites import Site
from ...._torch import autograd_graph, internals, storages
from ...._values import peek
from ...._values.text import code
from ...relevance import EXITS
from ..watching.events import FunctionCall
from ..watching.weak_map import WeakMap
from ..watching.wording import line

NO_GRAD = "no_grad"
# These stay in the graph, with a derivative of zero.
FLAT = frozenset({"round", "floor", "ceil", "trunc", "sign", "sgn", "fix"})
_WORDING = {
    NO_GRAD: "running with gradients off (`no_grad`)",
    "data": "`.data`",
    "__float__": "a conversion to a Python number",
    "tensor": "`torch.tensor(...)`",
}
_MAX_CUTS = 32
_MAX_EXITS = 1024
_MAX_WALKS = 16


class Cut(NamedTuple):
    site: Site | None
    how: str
    of_scalar: bool = False
    # Once its value has been added to a term that has a graph.
    is_added: bool = False

    def words(self) -> str:
        how = _WORDING.get(self.how) or code(f"{self.how}()")
        return f"{how} on {line(self.site)}"


class Trace(NamedTuple):
    """The weights that a value was computed from. Each weight is one bit of a number."""

    connected: int
    cuts: dict[Cut, int]

    def cut(self, cut: Cut) -> Trace:
        if not self.connected:
            return self
        return Trace(0, {**self.cuts, cut: self.connected | self.cuts.get(cut, 0)})


UNTRACED = Trace(0, {})


class Exit(NamedTuple):
    """Values that left torch. The Python number is kept, so that it is known when it returns."""

    number: float | None
    trace: Trace
    site: Site | None


def merged(traces: Iterable[Trace]) -> Trace:
    connected, cuts = UNTRACED
    for trace in traces:
        connected |= trace.connected
        if not cuts:
            cuts = trace.cuts
        elif trace.cuts and trace.cuts is not cuts and len(cuts) < _MAX_CUTS:
            cuts = cuts | {cut: bits | cuts.get(cut, 0) for cut, bits in trace.cuts.items()}
    return Trace(connected, cuts)


@dataclass
class Tracer:
    bits: WeakMap[Tensor, int]
    exits: list[Exit] = field(default_factory=list)
    # The cuts whose values went into a layer that trains or a prediction, as targets do not.
    features: set[Cut] = field(default_factory=set)
    # For a cut of one number, the nodes of the terms that it is the sum of.
    summed: dict[Cut, set[int | None]] = field(default_factory=dict)
    # Of the latest values that became an array. What NumPy makes of them is a guess.
    in_numpy: Trace = UNTRACED
    _traces: WeakMap[Tensor, Trace] = field(default_factory=WeakMap)
    # By storage, since `Variable` and `nn.Parameter` wrap a tensor unseen.
    _detached: dict[int, tuple[internals.WeakStorage, Trace]] = field(default_factory=dict)
    _numbers: dict[int, Trace] = field(default_factory=dict)
    _walks: int = 0

    @property
    def met_unseen_graph(self) -> bool:
        return self._walks > 0

    def of(self, tensor: Tensor) -> Trace:
        if (bit := self.bits.get(tensor)) is not None:
            return Trace(bit, {}) if tensor.requires_grad else UNTRACED
        trace = self._traces.get(tensor)
        if trace is None:
            trace = self._traces[tensor] = self._of_unseen(tensor)
        elif trace.cuts and isinstance(autograd_graph.node_of(tensor), BackwardCFunction):
            trace = self._traces[tensor] = _rejoined(trace)
        return trace

    def follow(self, call: FunctionCall) -> None:
        tensors = _read_by(call)
        trace = merged([*map(self.of, tensors), *self._from_outside(call)])
        if call.name in EXITS:
            self._note_exit(call, trace)
            return
        results = [call.args[0]] if call.name == "__setitem__" else call.outputs()
        for result in results:
            if result in self.bits:
                continue
            is_written = any(result is tensor for tensor in tensors)
            if trace.connected and _loses_graph(call, result, is_written):
                self._note_cut(call, tensors, result, trace)
                continue
            self._traces[result] = trace
            if trace.cuts and result.requires_grad and any(map(self._is_layers_weight, tensors)):
                self.features.update(trace.cuts)

    def note_predictions(self, outputs: list[Tensor]) -> None:
        for output in outputs:
            if output.requires_grad and output.dim():
                self.features.update(self.of(output).cuts)

    def take_over_cuts(self, earlier: Tracer) -> None:
        """For batches that the pass before cut off, and that this one may use again."""
        for tensor, trace in earlier._traces.items():
            if trace.cuts and not tensor.requires_grad and tensor.dim() > 1:
                self._traces[tensor] = trace

    def put(self, tensor: Tensor, trace: Trace) -> None:
        self._traces[tensor] = trace

    def _is_layers_weight(self, tensor: Tensor) -> bool:
        return tensor in self.bits and tensor.requires_grad and tensor.dim() > 1

    def _of_unseen(self, tensor: Tensor) -> Trace:
        if autograd_graph.node_of(tensor) is not None:  # As from compiled code.
            self._walks += 1
            leaves = autograd_graph.leaves([tensor]) if self._walks <= _MAX_WALKS else []
            return Trace(sum(self.bits.get(leaf) or 0 for leaf in leaves), {})
        key = internals.storage_key(tensor) if self._detached or self.in_numpy.cuts else None
        if key is None:
            return UNTRACED
        if key in self._detached:
            return self._detached[key][1]
        return self.in_numpy if _is_whole_array(tensor) else UNTRACED

    def _from_outside(self, call: FunctionCall) -> list[Trace]:
        if not self.exits:
            return []
        values = [*call.args, *call.kwargs.values()]
        if call.name in ("tensor", "as_tensor", "new_tensor"):
            if any(peek.is_ndarray(one) or peek.is_numpy_scalar(one) for one in values):
                return [self.in_numpy]
            values = [_first_number(value) for value in values]
        return [self._numbers[id(value)] for value in values if id(value) in self._numbers]

    def _note_exit(self, call: FunctionCall, trace: Trace) -> None:
        if trace == UNTRACED or len(self.exits) >= _MAX_EXITS:
            return
        if trace.connected:
            trace = trace.cut(self._cut_by(call, call.args[:1]))
        number = _first_number(call.result)
        self.exits.append(Exit(number, trace, call.site))
        if number is not None:
            self._numbers[id(number)] = trace
        elif call.name == "numpy" and call.grad_enabled:  # Else it is an evaluation.
            self.in_numpy = trace

    def _note_cut(
        self, call: FunctionCall, tensors: list[Tensor], result: Tensor, trace: Trace
    ) -> None:
        trace = self._traces[result] = trace.cut(self._cut_by(call, tensors))
        key = internals.storage_key(result) if call.name in ("data", "detach") else None
        if key is not None and len(self._detached) < _MAX_EXITS:
            self._detached[key] = (internals.WeakStorage(result.untyped_storage()), trace)

    def _cut_by(self, call: FunctionCall, tensors: Iterable[Tensor]) -> Cut:
        if str(call.frame.f_globals.get("__name__")).startswith("torch.distributions"):
            if not call.grad_enabled:
                return Cut(call.site, "sample")
        elif not call.grad_enabled and call.name not in ("data", "detach"):
            site, inside = call.site, call.inside
            while inside is not None and not inside.grad_enabled:
                site, inside = inside.site, inside.parent
            return Cut(site, NO_GRAD)
        sources = [tensor for tensor in tensors if tensor.requires_grad]
        of_scalar = all(tensor.numel() == 1 for tensor in sources)
        cut = Cut(call.site, call.name.removesuffix("_") if call.name[0] != "_" else call.name)
        if of_scalar:
            cut = cut._replace(of_scalar=True)
            nodes = autograd_graph.linear_nodes(sources)
            self.summed.setdefault(cut, set()).update(map(internals.sequence_number, nodes))
        return cut


def _read_by(call: FunctionCall) -> list[Tensor]:
    """Without those that only lend their shape, dtype or device."""
    name, tensors = call.name, call.inputs()
    if name.endswith("_like") or name.startswith("new_"):
        return tensors[1:]
    return tensors[:1] if name.endswith("_as") or name == "to" else tensors


def _loses_graph(call: FunctionCall, result: Tensor, is_written: bool) -> bool:
    if not result.requires_grad or call.name.removesuffix("_") in FLAT:
        return True
    return not is_written and autograd_graph.node_of(result) is None


def _rejoined(trace: Trace) -> Trace:
    """A custom Function's forward runs with gradients off, and its result then gets a graph."""
    connected = trace.connected
    for cut, bits in trace.cuts.items():
        connected |= bits if cut.how == NO_GRAD else 0
    return Trace(connected, {cut: bits for cut, bits in trace.cuts.items() if cut.how != NO_GRAD})


def _is_whole_array(tensor: Tensor) -> bool:
    """What `from_numpy`, which no mode hears, makes of a new array; a batch is mostly a slice."""
    if not storages.is_plain(tensor) or not tensor.is_floating_point():
        return False
    storage = tensor.untyped_storage()
    return not storages.is_all_it_keeps(storage) and storage.nbytes() == tensor.nbytes


def _first_number(value: Any) -> float | None:
    while type(value) is list and value:
        value = value[0]
    return value if type(value) is float else None
