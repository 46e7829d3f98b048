"""Inputs that are scaled differently in training and in evaluation.

They are sampled where the script calls a model and, in a close look, at the first layer with
weights. The second place serves when training and evaluation enter by different wrappers.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from types import FrameType

from torch import Tensor, nn

from ..._host.sites import Site
from ..._torch import trees
from ..._torch.modules import argument_names, named_arguments, unwrap
from .measuring.elements import elements, is_readable
from .measuring.scale_wording import worded
from .measuring.scales import Pool, Sample, mismatch, sample_of
from .measuring.script_variables import user_frames
from .watching import wording
from .watching.check import Check
from .watching.events import Backward, FunctionCall, ModuleCall
from .watching.weak_map import WeakMap

_ID = "input-scale"
_MAX_MODULES, _MAX_EVALUATIONS, _MAX_INPUTS = 64, 32, 4
_FIRST_BATCHES, _KEPT_BATCHES, _ENOUGH_BATCHES = 8, 24, 3
_ENOUGH_ROWS, _ROWS_OF_A_PROBE, _DENSE_CALLS = 8, 64, 16
# An evaluation is judged when training goes on, and one that never ends after this many calls.
_LONG_EVALUATION = 2048
_NOT_DATA = ("mask", "label", "target", "weight")
# Before the first weight, these make a model blind to its input's scale.
_NORMALISING = frozenset(
    {"layer_norm", "group_norm", "instance_norm", "rms_norm", "normalize", "sqrt", "rsqrt", "sign"}
    | {"std", "var", "std_mean", "var_mean", "norm", "linalg_norm", "linalg_vector_norm"}
    | {"max", "amax", "aminmax", "quantile"}
)

Inputs = dict[str, list[Sample]]


@dataclass
class _Evaluation:
    """The calls that came through one chain of the user's lines."""

    site: Site | None
    inputs: Inputs = field(default_factory=dict)
    calls: int = 0
    # A probe with random numbers asks for no more than the result's shape.
    is_read: bool = False
    # Outside a close look, what becomes of a result is not heard. But a probe has few rows.
    is_heard: bool = False
    unheard_rows: int = 0
    # Once it has been like training, a later difference is drift, not preprocessing.
    agrees: bool = False
    # For a first layer's, the model's own, which also has the calls that were not close.
    outer: _Evaluation | None = None


@dataclass
class _Entrance:
    """What one module has been given. It outlives the module, for a copy from a checkpoint."""

    name: str
    kind: tuple[object, ...]
    weights: list[float]
    site: Site | None = None
    trained: Inputs = field(default_factory=dict)
    batches: int = 0
    evaluations: dict[tuple[object, ...], _Evaluation] = field(default_factory=dict)
    normalises: bool = False


class InputScale(Check):
    needs = "no model was seen with floating-point inputs both in training and in evaluation"

    def start(self) -> None:
        self._entrances: WeakMap[nn.Module, _Entrance | None] = WeakMap()
        self._all: list[_Entrance] = []
        # This pass's inputs, which count as training once a backward follows.
        self._waiting: list[tuple[_Entrance, dict[str, Sample]]] = []
        self._unjudged: dict[int, tuple[_Entrance, _Evaluation]] = {}
        # With the number of their call. One that outlives the next call is being collected.
        self._unread: WeakMap[Tensor, tuple[list[_Evaluation], int]] = WeakMap()
        # Of the close call under way, until it reaches a weight.
        self._before_weights: _Entrance | None = None
        self._seeks_first_layer = self._is_done = False

    def model_starts(self, call: ModuleCall) -> None:
        if self._unread:
            self._note_read(call.inputs())
            self._note_read(
                [out for out, (all_, calls) in self._unread.items() if all_[0].calls > calls]
            )
        is_training = call.grad_enabled and call.module.training
        self._seeks_first_layer, self._before_weights = False, None
        if self._is_done or (is_training and not (call.is_close or self._unjudged)):
            return
        if (entrance := self._entrance(call.module)) is not None:
            self._seeks_first_layer = call.is_close
            self._before_weights = entrance if is_training and call.is_close else None
            self._measure(entrance, call, is_training)

    def model_returned(self, call: ModuleCall) -> None:
        self._before_weights = None
        for evaluation in call.notes.get(_ID, ()):
            evaluation.is_heard |= call.is_close
            outputs = [] if evaluation.is_read else call.outputs()[:_MAX_INPUTS]
            if call.is_close:
                for output in outputs:
                    self._unread.setdefault(output, ([], evaluation.calls))[0].append(evaluation)
            elif outputs and not evaluation.is_heard and is_readable(outputs[0]):
                evaluation.unheard_rows += len(outputs[0]) if outputs[0].dim() else 1
                evaluation.is_read = evaluation.unheard_rows > _ROWS_OF_A_PROBE

    def module_starts(self, call: ModuleCall) -> None:
        if self._seeks_first_layer and next(call.module.parameters(False), None) is not None:
            self._seeks_first_layer = False
            if call.parent is not None and (entrance := self._entrance(call.module)) is not None:
                is_training = call.grad_enabled and call.outermost.module.training
                self._measure(entrance, call, is_training)

    def function_returned(self, call: FunctionCall) -> None:
        if self._before_weights is not None:
            if call.name in _NORMALISING:
                self._before_weights.normalises = True
                if call.inside and (layer := self._entrances.get(call.inside.module)):
                    layer.normalises = True
            if any(isinstance(tensor, nn.Parameter) for tensor in call.inputs()):
                self._before_weights = None
        elif self._unread and call.inside is None:
            self._note_read(call.inputs())

    def backward_starts(self, backward: Backward) -> None:
        if self._waiting or self._unjudged:
            for entrance, samples in self._waiting:
                _add(entrance.trained, samples)
                entrance.batches += 1
                if entrance.batches == _ENOUGH_BATCHES:
                    self._judge_later(entrance)
            self._waiting.clear()
            self._unread.clear()
            self._judge(_ENOUGH_BATCHES)

    def conclude(self) -> None:
        for entrance in self._all:
            self._judge_later(entrance)
        self._judge(min(self.run.passes, _ENOUGH_BATCHES))

    def _note_read(self, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            for evaluation in (self._unread.pop(tensor) or ([], 0))[0]:
                evaluation.is_read = True

    def _entrance(self, module: nn.Module) -> _Entrance | None:
        """None for a criterion or a transform, which has no weights."""
        if module not in self._entrances:
            core, entrance = unwrap(module), None
            if core is not module:
                entrance = self._entrance(core)
            elif len(self._all) < _MAX_MODULES and (weights := list(core.parameters())):
                shapes = [None if nn.parameter.is_lazy(w) else w.shape for w in weights]
                name = wording.layer(self.run.names, core)
                entrance = _Entrance(name, (type(core), *shapes), _weights_of(core))
                self._all.append(entrance)
            self._entrances[module] = entrance
        return self._entrances[module]

    def _measure(self, entrance: _Entrance, call: ModuleCall, is_training: bool) -> None:
        if is_training:
            if all(other is not entrance for other, _ in self._waiting):
                self._waiting.append((entrance, _samples(call)))
                entrance.site, entrance.weights = call.site, _weights_of(call.module)
            return
        chain = _users_lines(call.outermost.frame)
        if chain not in entrance.evaluations and len(entrance.evaluations) < _MAX_EVALUATIONS:
            outer = call.outermost.notes.get(_ID, [None])[0]
            entrance.evaluations[chain] = _Evaluation(call.outermost.site, outer=outer)
        evaluation = entrance.evaluations.get(chain)
        if evaluation is None or evaluation.agrees:
            return
        calls = evaluation.calls = evaluation.calls + 1
        if calls > _DENSE_CALLS and calls.bit_count() > 1:
            return
        if samples := _samples(call):
            _add(evaluation.inputs, samples)
            self._unjudged[id(evaluation)] = entrance, evaluation
            call.outermost.notes.setdefault(_ID, []).append(evaluation)
            if calls == 1 and not entrance.trained:
                entrance.weights = _weights_of(call.module)
            if calls == _LONG_EVALUATION:
                self._judge(_ENOUGH_BATCHES)

    def _judge(self, enough_batches: int) -> None:
        """Those with too little to go by come back with their next sample, or at the end."""
        unjudged, self._unjudged = self._unjudged, {}
        for entrance, evaluation in unjudged.values():
            teachers = [entrance] if entrance.trained else self._originals_of(entrance)
            if not teachers or evaluation.agrees or teachers[-1].normalises or self._is_done:
                continue
            if teachers[-1].batches >= enough_batches:
                self._compare(teachers[-1], evaluation)

    def _judge_later(self, entrance: _Entrance) -> None:
        self._unjudged |= {id(one): (entrance, one) for one in entrance.evaluations.values()}

    def _originals_of(self, copy: _Entrance) -> list[_Entrance]:
        """A teacher of the same architecture, trained elsewhere, may want other inputs."""
        alike = [other for other in self._all if other.trained and other.kind == copy.kind]
        likeness = [(_cosine(other.weights, copy.weights), other) for other in alike]
        return [other for score, other in sorted(likeness, key=lambda x: x[0]) if score > 0.5]

    def _compare(self, teacher: _Entrance, evaluation: _Evaluation) -> None:
        outer = evaluation.outer
        if outer is not None and outer.agrees and outer.calls > evaluation.calls:
            evaluation.agrees = True
            return
        may_be_meant = any(other.agrees for other in teacher.evaluations.values())
        agreements = []
        for name in sorted(evaluation.inputs.keys() & teacher.trained.keys()):
            trained, evaluated = Pool(teacher.trained[name]), Pool(evaluation.inputs[name])
            if min(len(trained.sizes), evaluated.distinct_rows) < _ENOUGH_ROWS:
                continue
            self.looked()
            found = mismatch(trained, evaluated, may_be_meant=may_be_meant)
            if found is None:
                agreements.append(True)
            elif evaluation.is_read or not evaluated.may_be_noise:
                sites = teacher.site, evaluation.site
                words = worded(name, teacher.name, (trained, evaluated), sites, found)
                self._report(*words, evaluation.site)
                return
            else:
                agreements.append(False)
        evaluation.agrees = bool(agreements) and all(agreements)

    def _report(self, summary: str, evidence: list[str], origin: Site | None) -> None:
        self._is_done = True
        hint = (
            "Apply the same scaling or normalisation, with the training set's statistics, to the "
            "inputs of both training and evaluation."
        )
        self.report(_ID, summary, evidence=evidence, hint=hint, origin=origin)


def _samples(call: ModuleCall) -> dict[str, Sample]:
    """Of the data among its arguments: no activations, and no time steps beside a batch."""
    arguments = named_arguments(argument_names(call.module), call.args, call.kwargs)
    tensors = trees.leaves(arguments, Tensor)
    least = 2 if any(tensor.dim() > 1 for _, tensor in tensors) else 1
    data = [
        (name, tensor)
        for name, tensor in tensors
        if tensor.is_floating_point() and tensor.dim() >= least and tensor.grad_fn is None
        if not any(word in name.lower() for word in _NOT_DATA)
    ]
    samples = ((name, sample_of(tensor)) for name, tensor in data[:_MAX_INPUTS])
    return {name: sample for name, sample in samples if sample is not None}


def _add(inputs: Inputs, samples: dict[str, Sample]) -> None:
    for name, sample in samples.items():
        if name in inputs or len(inputs) < _MAX_INPUTS:
            kept = inputs.setdefault(name, [])
            kept.append(sample)
            if len(kept) > _KEPT_BATCHES:
                del kept[_FIRST_BATCHES]


def _users_lines(frame: FrameType | None) -> tuple[object, ...]:
    """One `evaluate` may be given the right data from one line, and the wrong from another."""
    return tuple((id(one.f_code), one.f_lineno) for one in user_frames(frame))


def _weights_of(module: nn.Module) -> list[float]:
    first = next(module.parameters(), None)
    return [] if first is None else elements(first, 64)


def _cosine(a: list[float], b: list[float]) -> float:
    norms = math.hypot(*a) * math.hypot(*b)
    return (
        sum(x * y for x, y in zip(a, b, strict=True)) / norms if norms and len(a) == len(b) else 0
    )


CHECK = InputScale
