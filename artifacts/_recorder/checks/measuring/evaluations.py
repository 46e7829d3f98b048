"""Finds the evaluations in which a layer acts as in training."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from torch import nn

from ...._host.sites import Site
from ...._torch.modules import unwrap
from ...._values.text import code
from ..watching.check import Check
from ..watching.events import Backward, FunctionCall, ModuleCall
from ..watching.weak_map import WeakMap
from ..watching.wording import layer
from . import training_layers
from .mode_history import Caller, History
from .output_fate import Fate

_MAX_CALLERS = 64
_LOOKS_AT_A_CALLER = 4
_MAX_FOLLOWED = 8
_NAMED_LAYERS = 2

Cause = Literal["no eval", "not reached", "ignores mode"]


class Active(NamedTuple):
    """A layer or function that acted as in training."""

    name: str
    effect: str
    site: Site | None


@dataclass(eq=False)
class Suspect:
    """One line's calls to a model in one mode."""

    looks: int = 0
    was_read: bool = False
    model: str = ""
    site: Site | None = None
    cause: Cause = "no eval"
    effects: list[str] = field(default_factory=list)
    named: list[Active] = field(default_factory=list)


class Evaluations:
    def __init__(self, check: Check, on_found: Callable[[Suspect, Fate], None]) -> None:
        self.has_loaded_weights = False
        self._check, self._run, self._on_found = check, check.run, on_found
        self._suspects: WeakMap[nn.Module, dict[tuple[Caller, bool], Suspect]] = WeakMap()
        self._followed: dict[Suspect, Fate] = {}
        # Too long to follow to its end. It was an evaluation if no training comes after it.
        self._unfinished: dict[Suspect, Fate] = {}
        # Of the model call under way. A function that no layer called comes with its name and line.
        self._current: Suspect | None = None
        self._heard: list[tuple[nn.Module, str, tuple[str, Site | None] | None]] | None = None

    def model_starts(self, call: ModuleCall, caller: Caller, history: History) -> None:
        self._current = self._heard = None
        suspects = self._suspects.get(call.module) or self._suspects.setdefault(call.module, {})
        key = caller, call.module.training
        suspect = suspects.get(key)
        if suspect is None and len(suspects) < _MAX_CALLERS:
            suspect = suspects[key] = Suspect()
        if suspect in self._followed:
            self._current = suspect
        elif suspect is not None and suspect.looks < _LOOKS_AT_A_CALLER:
            suspect.looks += 1
            self._check.looked()
            is_logging = history.is_given_its_batch(call) and not history.is_full_batch
            if not is_logging and len(self._followed) < _MAX_FOLLOWED:
                self._current, self._heard = suspect, []

    def module_starts(self, call: ModuleCall) -> None:
        module = call.module
        if self._heard is None or not getattr(module, "training", False):
            return
        if effect := training_layers.effect_of(module):
            self._heard.append((module, effect, None))

    def function_returned(self, call: FunctionCall) -> None:
        inside = call.inside
        if self._heard is not None and inside is not None:
            effect = training_layers.effect_of_call(call)
            if effect and not training_layers.effect_of(inside.module):
                self._heard.append((inside.module, effect, (call.name, call.site)))
        if self._followed and self._current is None:
            for fate in self._followed.values():
                fate.function_returned(call)
            self._end_those_over()

    def model_returned(self, call: ModuleCall) -> None:
        if self._current is None and not self._followed:
            return
        suspect, heard, self._current, self._heard = self._current, self._heard, None, None
        for other, fate in self._followed.items():
            if other is not suspect:
                fate.other_model_returned(call)
        if suspect is not None and heard is not None and self._describe(suspect, call, heard):
            self._followed[suspect] = Fate(self._run.passes)
            self._run.follow(self._check, is_on=True)
        if suspect in self._followed:
            self._followed[suspect].called(call, self._run.passes)
            self._end_those_over()

    def _describe(
        self,
        suspect: Suspect,
        call: ModuleCall,
        heard: list[tuple[nn.Module, str, tuple[str, Site | None] | None]],
    ) -> bool:
        """Returns whether any layer acted as in training without having been told to."""
        names, root = self._run.names, unwrap(call.module)
        if not call.is_close or root is not call.module:  # Compiled code is not heard.
            flagged = training_layers.layers_of(root)
            heard = heard or [(part, effect, None) for part, effect in flagged if part.training]
        if not heard:
            return False
        model = training_layers.model_around(root, names)
        if model.training:
            suspect.cause = "no eval"
        elif ignoring := [one for one in heard if not one[0].training]:
            suspect.cause, heard = "ignores mode", ignoring
        else:
            if training_layers.has_only_these_training(model):
                own = set(map(id, model.modules()))
                heard = [one for one in heard if id(one[0]) not in own]
            suspect.cause = "not reached"
        distinct = list({(id(one[0]), one[2]): one for one in heard}.values())
        suspect.model, suspect.site = layer(names, model), call.site
        suspect.effects = [effect for _, effect, _ in distinct]
        suspect.named = [
            Active(layer(names, part), effect, names.built_at(part))
            if function is None
            else Active(f"{code(function[0])} in {layer(names, part)}", effect, function[1])
            for part, effect, function in distinct[:_NAMED_LAYERS]
        ]
        return bool(distinct)

    def backward_starts(self, backward: Backward) -> None:
        self._unfinished.clear()
        for fate in self._followed.values():
            fate.backward_starts(backward)

    def backward_returned(self) -> None:
        if self._followed:
            self._end_those_over()

    def _end_those_over(self) -> None:
        passes = self._run.passes
        for suspect in [s for s, fate in self._followed.items() if fate.is_over(passes)]:
            fate = self._followed.pop(suspect)
            self._run.follow(self._check, is_on=bool(self._followed))
            if fate.is_excused or fate.recurs_with_new_input:
                suspect.looks = _LOOKS_AT_A_CALLER
            elif self._is_evaluation(suspect, fate, is_last=False):
                suspect.looks = _LOOKS_AT_A_CALLER
                self._on_found(suspect, fate)
            elif fate.first_pass == passes:
                self._unfinished[suspect] = fate
            else:
                suspect.was_read |= fate.is_read and not fate.recurs

    def conclude(self) -> None:
        for suspect, fate in {**self._unfinished, **self._followed}.items():
            is_last = fate.first_pass == self._run.passes
            is_innocent = fate.is_excused or fate.recurs_with_new_input
            if not is_innocent and self._is_evaluation(suspect, fate, is_last=is_last):
                self._on_found(suspect, fate)

    def _is_evaluation(self, suspect: Suspect, fate: Fate, *, is_last: bool) -> bool:
        if not fate.first_pass:  # A look at untrained weights is a probe.
            is_inference = not (self._run.passes or self._run.step)
            if not (is_inference and self.has_loaded_weights):
                return False
        if fate.is_scored or suspect.cause != "no eval":
            return True
        # An agent reads its outputs at every step too.
        return fate.is_read and not fate.recurs and (is_last or suspect.was_read)
