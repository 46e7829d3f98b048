"""Weights that get gradients and that no optimizer has, where that shows to be an accident.

Leaving weights out is often meant: a backbone, a teacher, a perceptual loss. So it takes a second
sign, in how they came to be left out.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..._host.sites import Site
from ..._torch import trees
from ..._torch.autograd_graph import learnable_in
from ..._torch.modules import all_modules, held_values, join
from ..._torch.sharding import belongs_to_sharding
from ..._values.text import code, codes, plural
from ..._values.unregistered import unregistered_wording
from ..places import Place, site_at, user_place
from .measuring.assignments import first_assignment
from .measuring.weight_samples import Fingerprint
from .watching.check import Check
from .watching.events import Call, FunctionCall, ModuleCall, Update
from .watching.weak_map import WeakMap
from .watching.wording import line

Sign = Literal["unregistered", "younger", "thawed", "other copy"]

_LOOKS = 3
_MAX_INPUTS = 8
_MAX_EXTRA_LOOKS = 64


@dataclass
class _Suspect:
    """Holds the user's objects, so it must not be kept."""

    sign: Sign
    name: str
    weight: Tensor
    # For one that is unregistered: the module that holds it, and what it is held in.
    owner: nn.Module | None = None
    holder: object = None


@dataclass
class _Seen:
    fingerprint: Fingerprint
    looks: int = 0


class LeftOut(Check):
    needs = "no optimizer step was seen"

    def start(self) -> None:
        self._clock = 0
        self._born: WeakMap[Tensor, tuple[int, Place | None]] = WeakMap()
        self._filled: WeakMap[Optimizer, int] = WeakMap()
        # Given to some optimizer, changed by other means, or an input that is differentiated by.
        self._cared_for: WeakMap[Tensor, None] = WeakMap()
        self._were_frozen: WeakMap[Tensor, None] = WeakMap()
        self._seen: WeakMap[Tensor, _Seen] = WeakMap()
        self._called: WeakMap[nn.Module, None] = WeakMap()
        self._looks_due = self._extra_looks = 0
        self.run.listen(self, nn.Module, "register_parameter", after=self._registered)
        self.run.listen(self, Optimizer, "add_param_group", after=self._given)

    def _registered(self, call: Call) -> None:
        weight = call.argument(2, "param")
        if weight is not None and weight not in self._born:
            self._born[weight] = (self._clock, user_place(call.frame))
            self._looks_due = _LOOKS + 1

    def _given(self, call: Call) -> None:
        optimizer = call.args[0]
        self._clock += 1
        self._filled[optimizer] = self._clock
        for weight in optimizer.param_groups[-1]["params"]:
            self._cared_for[weight] = None

    def function_returned(self, call: FunctionCall) -> None:
        if call.function is torch.autograd.grad:
            for tensor in trees.flatten(call.argument(1, "inputs"), Tensor)[:_MAX_INPUTS]:
                self._cared_for[tensor] = None

    def model_starts(self, call: ModuleCall) -> None:
        if call.module not in self._called:
            self._called[call.module] = None
            if next(call.module.parameters(), None) is not None:
                self._looks_due = _LOOKS + 1

    def update_starts(self, update: Update) -> None:
        # A new layer or model may come at any step. Otherwise one look in a row of them will do.
        if self._looks_due and self._extra_looks < _MAX_EXTRA_LOOKS:
            self._looks_due, self._extra_looks = self._looks_due - 1, self._extra_looks + 1
        elif not (update.is_sampled and (len(self._seen) or update.number % 4 == 0)):
            return
        self.looked()
        held = update.parameters()
        for weight in held:
            self._cared_for.setdefault(weight, None)
        certain = [one for one in self._suspects(update.optimizer, held) if self._stays(one.weight)]
        if certain:
            alike = [suspect for suspect in certain if suspect.sign == certain[0].sign]
            self._report(alike, update.optimizer, held)
            for suspect in alike:
                self._cared_for[suspect.weight] = None
            self._seen.clear()

    def _suspects(self, optimizer: Optimizer, held: list[Tensor]) -> Iterator[_Suspect]:
        identities = set(map(id, held))
        is_idle = all(weight.is_leaf and weight.grad is None for weight in held)
        for model in self.run.names.models():
            named = dict(model.named_parameters())
            registered = set(map(id, named.values()))
            left = {name: weight for name, weight in named.items() if self._is_left(weight)}
            if not identities.isdisjoint(registered):
                yield from self._latecomers(left, optimizer)
                yield from self._unregistered(model, registered)
            elif is_idle and _shapes(list(left.values())) & _shapes(held):
                yield from (_Suspect("other copy", name, weight) for name, weight in left.items())

    def _is_left(self, weight: Tensor) -> bool:
        if weight in self._cared_for:
            return False
        if not weight.requires_grad:
            self._were_frozen.setdefault(weight, None)
        return weight.requires_grad and weight.is_leaf and weight.grad is not None

    def _latecomers(self, left: Mapping[str, Tensor], optimizer: Optimizer) -> Iterator[_Suspect]:
        filled = self._filled.get(optimizer)
        for name, weight in left.items():
            born = self._born.get(weight)
            if born is not None and filled is not None and born[0] >= filled:
                yield _Suspect("younger", name, weight)
            elif weight in self._were_frozen:
                yield _Suspect("thawed", name, weight)

    def _unregistered(self, model: nn.Module, registered: set[int]) -> Iterator[_Suspect]:
        for _, owner in all_modules(model):
            is_stock = type(owner).__module__.startswith(("torch.", "transformers."))
            for attribute, value in (
                () if is_stock or belongs_to_sharding(owner) else held_values(owner)
            ):
                for weight in learnable_in(value):
                    if id(weight) not in registered and self._is_left(weight):
                        yield _Suspect("unregistered", attribute, weight, owner, value)

    def _stays(self, weight: Tensor) -> bool:
        """Whether it has now been left as it is over enough steps."""
        seen = self._seen.get(weight)
        if seen is None:
            self._seen[weight] = _Seen(Fingerprint(weight))
        elif seen.fingerprint.still_fits(weight):
            seen.looks += 1
            return seen.looks >= _LOOKS
        else:
            self._cared_for[weight] = None
            self._seen.pop(weight)
        return False

    def _report(self, alike: list[_Suspect], optimizer: Optimizer, held: list[Tensor]) -> None:
        first, names = alike[0], self.run.names
        kind, built = type(optimizer).__name__, names.built_at(optimizer)
        born = self._born.get(first.weight)
        made = None if born is None else site_at(born[1])
        unchanged = f"They get gradients, and did not change over {_LOOKS} or more steps."
        if first.owner is not None:
            self._report_unregistered(first.owner, alike, made, unchanged)
            return
        origin: Site | None = built
        hint = "Build the optimizer after the model has its final layers, or use `add_param_group`."
        if first.sign == "younger":
            why = f"They were made on {line(made)}, after the optimizer was built on {line(built)}."
        elif first.sign == "thawed":
            why = f"They were frozen at first, and left out of the one built on {line(built)}."
            hint = (
                "When you unfreeze them, pass them to `add_param_group`, or build a new optimizer."
            )
        else:
            why = (
                f"The optimizer, built on {line(built)}, holds {plural(len(held), 'other tensor')} "
                "and none has a gradient: they may be another copy of the model, or layers that "
                "were replaced."
            )
            hint = "Build the optimizer from the model that is trained, once that is final."
        self.report(
            "not-in-optimizer",
            f"{codes((one.name for one in alike), 3)} {'is' if len(alike) == 1 else 'are'} not in "
            f"the {kind} optimizer or any other, so no step has updated them. {why}",
            evidence=[unchanged],
            hint=hint,
            origin=origin or made,
            key=origin,
        )

    def _report_unregistered(
        self, owner: nn.Module, alike: list[_Suspect], made: Site | None, unchanged: str
    ) -> None:
        first, names = alike[0], self.run.names
        attribute = first.name.partition("[")[0]
        holders = {
            id(one.holder)
            for one in alike
            if one.owner is owner and one.name.partition("[")[0] == attribute
        }
        summary, hint = unregistered_wording(
            code(join(names.path(owner) or "self", attribute)),
            container=type(vars(owner)[attribute]).__name__ if attribute != first.name else None,
            is_module=isinstance(first.holder, nn.Module),
            count=len(holders),
        )
        origin = first_assignment(type(owner), attribute) or made
        self.report(
            "unregistered-parameters",
            summary,
            evidence=[unchanged],
            hint=hint,
            origin=origin,
            module=owner,
            key=(type(owner), attribute),
        )


def _shapes(weights: list[Tensor]) -> set[torch.Size]:
    return {weight.shape for weight in weights if not nn.parameter.is_lazy(weight)}


CHECK = LeftOut
