"""Samples of a batch that affect each other, shown by replacing one and watching the others."""

from __future__ import annotations

from dataclasses import dataclass

from torch import Tensor, nn
from torch.utils.data import DataLoader, RandomSampler

from ..._host.sites import Site
from ..._torch.modules import own_attributes
from ..._values import peek
from ..._values.text import format_shape
from .measuring.drawn_rows import are_drawn_at_random
from .measuring.elements import is_readable
from .measuring.mixing_words import Mixing, describe
from .measuring.sample_influence import Mixer, SampleInfluence
from .measuring.twins import NoRoom
from .watching.check import Check
from .watching.events import Backward, Call, FunctionCall, ModuleCall
from .watching.weak_map import WeakMap

_MIN_ROWS = 3
_MAX_EXPERIMENTS = 16
_MAX_FUNCTIONS = 5000
_MAX_BATCH_SIZES = 64
_DRAWN = "Dimension 0 is the batch: its rows come from a larger tensor, out of order."


@dataclass
class _Model:
    # Training, and evaluation.
    tried: set[bool]
    # Why the first dimension of its input is known to be the batch.
    proof: str = ""
    # BatchNorm written by hand uses one too, but only in training.
    uses_statistic: bool = False
    # A layer that runs along dimension 0, which may be time.
    undecided: Mixing | None = None


class BatchMixing(Check):
    needs = "no batch of three or more samples could be followed from a model's input to its output"

    def start(self) -> None:
        self._models: WeakMap[nn.Module, _Model] = WeakMap()
        self._experiments = 0
        self._influence: SampleInfluence | None = None
        self._model = _Model(set())
        # Of the DataLoaders, each with whether one of them shuffles.
        self._batch_sizes: dict[int, bool] = {}
        # Seen in training, in a model that has no running statistics to use in its place.
        self._statistic: tuple[Mixing, str] | None = None
        self._attention_sites: set[Site | None] = set()
        self.run.listen(self, DataLoader, "__init__", after=self._note_loader)
        self.run.listen(self, nn.MultiheadAttention, "__init__", after=self._note_attention)

    def _note_loader(self, call: Call) -> None:
        batches = peek.attribute(call.args[0], "batch_sampler")
        size = peek.attribute(batches, "batch_size")
        if type(size) is int and len(self._batch_sizes) < _MAX_BATCH_SIZES:
            shuffles = peek.is_a(peek.attribute(batches, "sampler"), RandomSampler)
            self._batch_sizes[size] = shuffles or self._batch_sizes.get(size, False)

    def _note_attention(self, call: Call) -> None:
        """A TransformerEncoder holds copies of the layer that the user built."""
        if not peek.attribute(call.args[0], "batch_first") and len(self._attention_sites) < 2:
            self._attention_sites.add(call.site)

    def model_starts(self, call: ModuleCall) -> None:
        if not call.is_close:
            self._influence = None
            return
        # Lightning's `training_step` may call the layers one by one.
        if self._influence is not None and any(map(self._influence.affects, call.inputs())):
            self._models.setdefault(call.module, _Model(set())).tried.add(not call.grad_enabled)
            return
        self._influence = None
        model = self._models.setdefault(call.module, _Model(set()))
        is_evaluation = not call.grad_enabled
        if model.undecided is not None:
            self._decide_by_shape(model, call)
        is_settled = is_evaluation and False in model.tried and not model.uses_statistic
        if is_evaluation in model.tried or is_settled or self._experiments >= _MAX_EXPERIMENTS:
            return
        batch = _batch_in(call)
        if not batch or next(call.module.parameters(), None) is None:
            return
        model.tried.add(is_evaluation)
        self._experiments += 1
        # An evaluation may well have any other number of samples.
        if call.grad_enabled and not model.proof:
            model.proof = self._proof_of_batch(batch[0], call)
        try:
            self._influence = SampleInfluence(batch, self.run.names.model_of(call.module))
            self._model = model
        except NoRoom as reason:
            self._give_up(str(reason))

    def function_returned(self, call: FunctionCall) -> None:
        if self._influence is None:
            if self._statistic is not None and not call.grad_enabled:
                self._notice_statistic(call, *self._statistic)
            return
        try:
            self._influence.follow(call)
        except NoRoom as reason:
            self._give_up(str(reason))
        else:
            if self._influence.functions > _MAX_FUNCTIONS:
                self._influence = None

    def _notice_statistic(self, call: FunctionCall, mixing: Mixing, proof: str) -> None:
        """An evaluation of one sample at a time allows no experiment of its own."""
        mixer, given = mixing.mixer, call.inputs()
        is_same = call.name == mixer.name and call.site == mixer.site and bool(given)
        if is_same and given[0].dim() == len(mixer.given) and len(given[0]) < _MIN_ROWS:
            self._report(mixing, f"{proof} Evaluation runs the same line, on fewer samples.")

    def model_returned(self, call: ModuleCall) -> None:
        influence = self._influence
        outputs = [one for one in call.outputs() if one.dim()] if influence is not None else []
        if influence is None or not outputs or not influence.affects(outputs[0]):
            return
        self.looked()
        leak = influence.leak_into(outputs[0])
        if leak is None or next(call.module.parameters(), None) is None:
            return
        mixer, names = leak.mixer, self.run.names
        if mixer.kind == "other" or (mixer.is_given_one_sequence and not self._is_shuffled(mixer)):
            return
        attention = next(iter(self._attention_sites)) if len(self._attention_sites) == 1 else None
        mixing = describe(leak, influence, outputs[0], names, attention)
        proof = self._proof_for(mixer, influence, outputs)
        if mixer.kind == "statistic" and _may_be_batch_norm(names.model_of(call.module), call):
            self._model.uses_statistic = True
            if proof is not None and not _keeps_statistics(names.model_of(call.module)):
                self._statistic = mixing, proof
        elif proof is not None:
            self._influence = None
            self._report(mixing, proof)
        elif mixer.kind == "sequence" and call.grad_enabled:
            self._model.undecided = mixing

    def _is_shuffled(self, mixer: Mixer) -> bool:
        """Rows in order may well be one sequence, and attention may be meant for a drawn set."""
        is_drawn = self._model.proof == _DRAWN and "attention" not in mixer.name
        is_loaded = self._batch_sizes.get(mixer.given[mixer.axis or 0], False)
        return is_drawn or (bool(self._model.proof) and is_loaded)

    def _decide_by_shape(self, model: _Model, call: ModuleCall) -> None:
        """Evaluation often takes far more samples at once, and seldom as many longer ones."""
        if model.undecided is None or not (batch := _batch_in(call)):
            return
        shape, given = model.undecided.shape, tuple(batch[0].shape)
        if given == shape:
            return
        is_fuller = given[1:] == shape[1:] and given[0] >= 2 * shape[0]
        if is_fuller and not call.grad_enabled:
            proof = f"Dimension 0 looks like the batch: evaluation is given {format_shape(given)}."
            self._report(model.undecided, proof, "may affect")
        # The last batch of an epoch is smaller.
        if given[1:] != shape[1:] or given[0] > shape[0]:
            model.undecided = None

    def backward_starts(self, backward: Backward) -> None:
        self._influence = None

    def stop(self) -> None:
        self._influence = None

    def _give_up(self, reason: str) -> None:
        self._influence = None
        self.cannot_run(reason)

    def _proof_of_batch(self, batch: Tensor, call: ModuleCall) -> str:
        sizes = self._batch_sizes
        if len(batch) in sizes and (batch.shape[1] not in sizes or _is_table(batch)):
            return f"Dimension 0 is the batch: a DataLoader has `batch_size={len(batch)}`."
        if are_drawn_at_random(batch, call.frame):
            return _DRAWN
        return ""

    def _proof_for(
        self, mixer: Mixer, influence: SampleInfluence, outputs: list[Tensor]
    ) -> str | None:
        """None where the rows may be the steps of a sequence, or the members of a set or graph."""
        has_row_for_each = len(outputs[0]) == influence.size
        if self._model.proof or (mixer.kind == "reshape" and has_row_for_each):
            return self._model.proof
        if influence.has_positions and mixer.kind == "sequence" and mixer.axis == 0:
            return "Dimension 1 holds positions, not samples: the model adds a vector for each one."
        # If time comes first, the batch is another dimension, and the output still has it.
        others = set(influence.shape[1:2] if len(influence.shape) > 2 else ())
        if mixer.kind == "sequence" and mixer.axis is not None:
            others.add(mixer.given[1 - mixer.axis])
        elif len(mixer.given) > 2 and mixer.given[:2] == influence.shape:
            others.add(influence.shape[1])
        kept = {size for output in outputs for size in (*output.shape[1:], len(output))}
        if not has_row_for_each or not others or (others - {1}) & kept:
            return None
        return "Dimension 0 is the batch: it is the input's only leading one that the output keeps."

    def _report(self, mixing: Mixing, proof: str, verb: str = "affect") -> None:
        self.report(
            "batch-mixing",
            f"Samples of a batch {verb} each other: {mixing.cause}",
            evidence=[mixing.measured, proof],
            hint=mixing.hint,
            origin=mixing.origin,
            module=mixing.mixer.module(),
            key=mixing.origin,
        )


def _is_table(batch: Tensor) -> bool:
    return batch.dim() == 2 and batch.is_floating_point()


def _batch_in(call: ModuleCall) -> list[Tensor]:
    """The first input that could be a batch, and those that go with it."""
    inputs = [one for one in call.inputs() if is_readable(one) and one.dim() > 1]
    if not inputs or len(inputs[0]) < _MIN_ROWS:
        return []
    return [one for one in inputs if len(one) == len(inputs[0]) and type(one) is Tensor]


def _may_be_batch_norm(model: nn.Module, call: ModuleCall) -> bool:
    is_training = any(part.training for part in model.modules())
    return is_training and (call.grad_enabled or _keeps_statistics(model))


def _keeps_statistics(model: nn.Module) -> bool:
    held = (value for part in model.modules() for _, value in own_attributes(part))
    return any(map(peek.is_tensor, (*model.buffers(), *held)))


CHECK = BatchMixing
