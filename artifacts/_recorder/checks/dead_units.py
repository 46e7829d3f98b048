"""A layer whose units give the same output for every sample, so that no gradient passes them."""

from __future__ import annotations

import sys
from weakref import ref

from torch import Tensor, nn

from ..places import user_place
from ..readings import learning_rate
from ..tensor_refs import TensorRef
from .measuring.activations import ACTIVATIONS, Outputs, feed_of, without_gradient
from .measuring.elements import readable, spread_over
from .measuring.stuck_layers import Layer, Suspects, word
from .watching.check import Check
from .watching.events import Backward, Call, FunctionCall, ModuleCall, Update
from .watching.weak_map import WeakMap

# A wide layer may be very sparse by nature: T5's use under a tenth of their units on a short batch.
_MOST_ALIVE, _MOST_UNITS = 0.1, 24
# Once the loss has halved, a few units may be all that the task needs.
_MOST_ALIVE_IF_LEARNING, _MOST_UNITS_IF_LEARNING = 0.05, 4
# Training drives some outputs into saturation, so more is allowed later than at the start.
_SATURATED_AT_START, _SATURATED_LATER = 0.85, 0.98
_BATCHES = 3
# Momentum, or a change in an earlier layer, may yet bring it back.
_PASSES_TO_RECOVER = 24
_FEWEST_ROWS, _FEWEST_OUTPUTS = 16, 128
_MAX_LAYERS = 256
_MAX_CALLS_OF_A_LAYER = 64
_WEIGHING = ("linear", "conv", "matmul", "mm", "addmm", "bmm", "lstm", "gru")


class DeadUnits(Check):
    needs = "no trainable layer was seen to feed an activation, outside compiled code"

    def start(self) -> None:
        self._layers: WeakMap[Tensor, Layer] = WeakMap()
        self._in_pass: list[Layer] = []
        # Those after which their model has had no further layer so far.
        self._last: list[Layer] = []
        self._drafted: list[Layer] = []
        self._suspects = Suspects()
        self._first_loss: float | None = None
        self._is_learning = False
        # Without a graph, an activation is known by where in its model's call it comes.
        self._by_position: WeakMap[nn.Module, dict[tuple[str, int], Layer]] = WeakMap()
        self._position = 0
        for name in ("zeros_", "constant_", "normal_", "uniform_"):
            self.run.listen(self, sys.modules["torch.nn.init"], name, after=self._note_init)

    def _note_init(self, call: Call) -> None:
        if call.is_users and isinstance(call.result, nn.Parameter):
            self._suspects.initialised[call.result] = user_place(call.frame)

    def update_starts(self, update: Update) -> None:
        if update.is_sampled:
            self._suspects.rate = learning_rate(update.optimizer)
            self._suspects.optimizer = self.run.names.built_at(update.optimizer)

    def model_starts(self, call: ModuleCall) -> None:
        if not call.is_close:
            return
        self._position = 0
        if call.grad_enabled and self._drafted and not self._in_pass:
            inputs = next((one for one in map(readable, call.inputs()) if one is not None), None)
            if inputs is not None:
                self._suspects.largest_input = float(spread_over(inputs, 4096).abs().max())

    def model_returned(self, call: ModuleCall) -> None:
        # Lightning calls single layers, between which a hidden activation may lie.
        if self._last and next(call.module.children(), None) is not None:
            self._last = []

    def function_returned(self, call: FunctionCall) -> None:
        name = call.name.rstrip("_")
        if name not in ACTIVATIONS:
            if self._last and name.strip("_").startswith(_WEIGHING):
                while self._last:
                    self._last.pop().is_hidden = True
            return
        if type(call.result) is not Tensor or self.has_reported("dead-units"):
            return
        self._position += 1
        model = None if call.inside is None else call.inside.outermost.module
        known = {} if model is None else self._by_position.setdefault(model, {})
        if not call.result.requires_grad:
            if not call.grad_enabled and (found := known.get((name, self._position))):
                self._evaluated(found, name, call.result)
        elif (found := self._layer_of(call)) is not None:
            if self._position <= _MAX_LAYERS:
                known[name, self._position] = found
            self._add(found, name, call.result)

    def _layer_of(self, call: FunctionCall) -> Layer | None:
        feed = feed_of(call.result)
        if feed is None or len(self._in_pass) >= _MAX_LAYERS:
            return None
        if feed.parameters[0] not in self._layers:
            module = None if call.inside is None else call.inside.module
            is_own = type(module).__module__.endswith(("activation", "activations"))
            self._layers[feed.parameters[0]] = Layer(
                list(map(TensorRef, feed.parameters)),
                feed.unit_dimension,
                user_place(call.frame),
                ref(module) if module is not None and is_own else None,
            )
        return self._layers[feed.parameters[0]]

    def _add(self, found: Layer, name: str, result: Tensor) -> None:
        found.calls += 1
        if found.calls == 1:
            self._in_pass.append(found)
        if found.calls > _MAX_CALLS_OF_A_LAYER:
            return
        if (outputs := Outputs.of(name, result, found.unit_dimension)) is not None:
            found.now = outputs if found.now is None else found.now.joined(outputs)
            found.units = len(outputs.low)
            self._last.append(found)

    def backward_returned(self, backward: Backward) -> None:
        if not self._in_pass:
            return
        seen, self._in_pass, self._last = self._in_pass, [], []
        self._note_loss(backward)
        for found in seen:
            outputs, found.now, found.calls = found.now, None, 0
            if outputs is not None:
                self.looked()
                self._review(found, outputs, is_training=True)
        # Those after a dead layer see a constant, so only the first is to blame.
        first = next((found for found in seen if found.draft is not None), None)
        is_lasting = first is not None and self.run.passes - first.first_pass >= _PASSES_TO_RECOVER
        if first is not None and is_lasting and first.batches >= _BATCHES:
            self._report(first)

    def _note_loss(self, backward: Backward) -> None:
        values = readable(backward.losses[0]) if backward.losses else None
        if values is not None and values.numel() == 1:
            loss = float(values)
            self._first_loss = loss if self._first_loss is None else self._first_loss
            self._is_learning = self._first_loss - loss > abs(self._first_loss) / 2

    def _evaluated(self, found: Layer, name: str, result: Tensor) -> None:
        """Close looks at training grow rare, so a late death or recovery may show only here."""
        outputs = Outputs.of(name, result, found.unit_dimension)
        if outputs is not None and len(outputs.low) == found.units:
            self._review(found, outputs, is_training=False)

    def _review(self, found: Layer, outputs: Outputs, *, is_training: bool) -> None:
        if not (parameters := found.parameters()):
            return
        stuck = outputs if found.stuck is None else found.stuck.joined(outputs)
        dead = stuck.constant()
        if not is_training and found.stuck is None:
            # No gradient tells a dead unit from one that is given the same sample throughout.
            dead &= (stuck.high == 0) & stuck.is_clipping
        if self._are_too_many(dead):
            starved = without_gradient(parameters, stuck)
            if starved is None and is_training:
                return
            dead = dead if starved is None else dead & starved
        is_dead = self._are_too_many(dead)
        least = _SATURATED_LATER if found.was_alive else _SATURATED_AT_START
        is_excused = not found.is_hidden or (found.was_alive and self._is_learning)
        if not is_dead and (is_excused or float(stuck.saturated or 0) < least):
            if found.draft is not None:
                self._drafted.remove(found)
            found.was_alive, found.stuck, found.batches, found.draft = True, None, 0, None
            return
        if found.stuck is None:
            found.first_pass, found.first_step = self.run.passes, self.run.step
        found.stuck, found.batches = stuck, found.batches + 1
        has_room = found.draft is not None or len(self._drafted) < _MAX_LAYERS
        if has_room and stuck.rows >= max(_FEWEST_ROWS, _FEWEST_OUTPUTS / len(dead)):
            if found.draft is None:
                self._drafted.append(found)
            marked = dead if is_dead else None
            found.draft = word(found, stuck, marked, self.run.names, self._suspects)

    def _are_too_many(self, dead: Tensor) -> bool:
        alive = len(dead) - int(dead.sum())
        if self._is_learning:
            return alive <= min(_MOST_ALIVE_IF_LEARNING * len(dead), _MOST_UNITS_IF_LEARNING)
        return alive <= min(_MOST_ALIVE * len(dead), _MOST_UNITS)

    def conclude(self) -> None:
        for found in self._drafted if self.run.passes >= _PASSES_TO_RECOVER else ():
            stuck, parameters = found.stuck, found.parameters()
            if stuck is None:
                continue
            # The last step's gradient, where the script has kept it, is the latest news.
            starved = without_gradient(parameters, stuck) if parameters else None
            if starved is not None:
                is_dead = self._are_too_many(starved)
            else:
                is_dead = found.batches >= _BATCHES or bool(stuck.constant().all())
            if is_dead:
                self._report(found)

    def _report(self, found: Layer) -> None:
        if (draft := found.draft) is not None:
            self.report(
                "dead-units",
                draft.summary,
                evidence=draft.evidence,
                hint=draft.hint,
                origin=draft.origin,
                module=found.module(),
            )


CHECK = DeadUnits
