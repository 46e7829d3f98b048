"""Dropout or BatchNorm in training mode during evaluation, or in eval mode during training."""

from __future__ import annotations

from torch import nn

from ..._values.text import listed, plural
from ..places import site_at
from .measuring import training_layers
from .measuring.evaluations import Evaluations, Suspect
from .measuring.mode_history import History, Switch
from .measuring.output_fate import Fate
from .measuring.training_layers import BATCH_NORM
from .watching.check import Check
from .watching.events import Backward, Call, FunctionCall, ModuleCall, Update
from .watching.weak_map import WeakMap
from .watching.wording import layer, line

_UPDATES_IN_EVAL = 5
_NAMED_LAYERS = 2


class Modes(Check):
    needs = "no call to a model was seen"

    def start(self) -> None:
        self._histories: WeakMap[nn.Module, History] = WeakMap()
        # The models of this iteration: in training mode, if it is a close one, and in eval mode.
        self._in_training: WeakMap[nn.Module, History] = WeakMap()
        self._in_eval: WeakMap[nn.Module, History] = WeakMap()
        self._evaluations = Evaluations(self, self._report_evaluation)
        self._last_optimizer = 0
        self._has_updated = False
        # As in a GAN, whose generator is commonly sampled in training mode.
        self._optimizers_take_turns = False
        self.run.listen(self, nn.Module, "eval", after=self._switched)
        self.run.listen(self, nn.Module, "load_state_dict", after=self._loaded)

    def _loaded(self, _call: Call) -> None:
        self._evaluations.has_loaded_weights = True

    def _switched(self, call: Call) -> None:
        model, code = call.args[0], call.frame.f_code
        switch = Switch(call.site, code if call.is_users else None)
        self._history(model).switched(switch)
        for part in model.children():  # Which Lightning's methods call in its place.
            if (history := self._histories.get(part)) is not None:
                history.switched(switch)

    def _history(self, model: nn.Module) -> History:
        return self._histories.get(model) or self._histories.setdefault(model, History())

    def model_starts(self, call: ModuleCall) -> None:
        model, frame = call.module, call.frame
        if not hasattr(model, "training"):  # Freezing a scripted module takes it away.
            return
        if self._has_updated:
            self._has_updated = False
            self._in_training.clear()
            self._in_eval.clear()
        history, caller = self._history(model), (frame.f_code, frame.f_lasti, call.grad_enabled)
        self._evaluations.model_starts(call, caller, history)
        if not model.training:
            history.called_in_eval(call, caller)
            if call.grad_enabled and not history.is_excused:
                self._in_eval[model] = history
        elif call.grad_enabled:
            history.called_in_training(call)
            if call.is_close:
                self._in_training[model] = history

    def module_starts(self, call: ModuleCall) -> None:
        self._evaluations.module_starts(call)

    def function_returned(self, call: FunctionCall) -> None:
        self._evaluations.function_returned(call)

    def model_returned(self, call: ModuleCall) -> None:
        self._evaluations.model_returned(call)

    def backward_starts(self, backward: Backward) -> None:
        self._evaluations.backward_starts(backward)

    def backward_returned(self, backward: Backward) -> None:
        self._evaluations.backward_returned()

    def conclude(self) -> None:
        self._evaluations.conclude()

    def update_starts(self, update: Update) -> None:
        optimizer = id(update.optimizer)
        if optimizer != self._last_optimizer and update.number:
            self._optimizers_take_turns |= self.run.passes > update.number + 1
        self._last_optimizer, self._has_updated = optimizer, True
        if self._in_training:
            stepped = _stepped(update)
            for model, history in self._in_training.items():
                if any(id(parameter) in stepped for parameter in self._whole(model).parameters()):
                    history.trained_by = optimizer
        if self._in_eval:
            for model, history in self._in_eval.items():
                self._judge_training(model, history, update)

    def _whole(self, called: nn.Module) -> nn.Module:
        return training_layers.model_around(called, self.run.names)

    def _judge_training(self, model: nn.Module, history: History, update: Update) -> None:
        if history.is_excused or not history.was_left_in_eval(update):
            return
        history.updates_in_eval += 1
        if history.updates_in_eval < _UPDATES_IN_EVAL:
            return
        history.is_excused, model = True, self._whole(model)
        stepped, layers = _stepped(update), training_layers.layers_of(model)
        # What is frozen is rightly in eval mode.
        is_trained = all(p.requires_grad for part, _ in layers for p in part.parameters())
        if layers and is_trained and not any(part.training for part, _ in layers):
            is_stepped = [id(parameter) in stepped for parameter in model.parameters()]
            if 2 * sum(is_stepped) > len(is_stepped):
                self._report_training(model, history, layers)

    def _report_training(
        self, model: nn.Module, history: History, layers: list[tuple[nn.Module, str]]
    ) -> None:
        names, trained_at = self.run.names, site_at(history.trained_at)
        effects = [effect for _, effect in layers]
        switch = history.switch
        switched_at = switch.site if switch is not None and switch.users_code else None
        named = [layer(names, part) for part, _ in layers[:_NAMED_LAYERS]]
        results = _by_kind(effects, "dropout is off", "BatchNorm's running statistics are frozen")
        self.report(
            "eval-mode-in-training",
            f"{layer(names, model)} is trained in eval mode on {line(trained_at)}, so {results}. "
            f"It was in eval mode for the evaluation on {line(site_at(history.evaluated_at))}, and "
            f"was not put back in training mode.",
            evidence=[
                f"In eval mode for {history.updates_in_eval} optimizer steps in a row: "
                f"{_some(named, len(layers))}.",
                f"`eval()` was called on {line(switched_at)}." if switched_at else "",
            ],
            hint="Call `model.train()` after each evaluation, or at the start of each epoch.",
            origin=switched_at or trained_at,
            key=switched_at or trained_at,
        )

    def _report_evaluation(self, suspect: Suspect, fate: Fate) -> None:
        first, model, site = suspect.named[0], suspect.model, suspect.site
        results = _by_kind(
            suspect.effects,
            "dropout is still active",
            "BatchNorm uses each batch's statistics and moves its running ones",
        )
        if suspect.cause == "no eval":
            if self._optimizers_take_turns:
                return
            origin = site
            summary = f"{model} is evaluated in training mode on {line(site)}, so {results}."
            hint = "Call `model.eval()` before evaluating, and `model.train()` before training on."
        elif suspect.cause == "not reached":
            origin = first.site or site
            summary = (
                f"{model} is in eval mode on {line(site)}, but {first.name}, made on "
                f"{line(first.site)}, stays in training mode, so {results}."
            )
            hint = (
                "`eval()` reaches only the submodules registered when it is called. Make the layer "
                "in `__init__`, as an attribute or in an `nn.ModuleList`, and then call `eval()`."
            )
        else:
            origin = first.site
            summary = (
                f"{model} is in eval mode on {line(site)}, but {results}: {first.name}, on "
                f"{line(first.site)}, does not follow `self.training`."
            )
            hint = (
                "Pass `training=self.training` to `F.dropout`, and "
                "`dropout_p=p if self.training else 0.0` to attention."
            )
        named = [f"{active.name} with {active.effect}" for active in suspect.named]
        use = "compared with targets" if fate.is_scored else "read out" if fate.is_read else ""
        self.report(
            "train-mode-in-evaluation",
            summary,
            evidence=[
                f"As in training: {_some(named, len(suspect.effects))}.",
                f"The outputs of {plural(fate.calls, 'call')} were {use}, and no backward pass was "
                f"seen to use them." * bool(use),
            ],
            hint=hint,
            origin=origin,
            # One cause, however many lines meet it.
            key=origin if suspect.cause != "no eval" else None,
        )


def _stepped(update: Update) -> set[int]:
    return {id(p) for p in update.parameters() if p.is_leaf and p.grad is not None}


def _by_kind(effects: list[str], of_dropout: str, of_batch_norm: str) -> str:
    kinds = {effect == BATCH_NORM for effect in effects}
    return listed((of_batch_norm if is_norm else of_dropout) for is_norm in sorted(kinds))


def _some(named: list[str], count: int) -> str:
    return listed([*named, *[f"{count - len(named)} more"] * (count > len(named))])


CHECK = Modes
