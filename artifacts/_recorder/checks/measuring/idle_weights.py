"""The weights of one optimizer that have had no gradient, and whether that looks meant."""

from __future__ import annotations

from collections import Counter

from torch import Tensor, nn

from ...._torch import internals, storages
from ...._values import peek
from ..watching.events import Update
from ..watching.names import Names
from ..watching.weak_map import WeakMap
from .cuts import Cut

_MAX_READ_WEIGHTS = 64
_VALUES_READ = 16


class IdleWeights:
    def __init__(self, update: Update, bits: WeakMap[Tensor, int]) -> None:
        self.optimizer_name = type(update.optimizer).__name__
        self.groups = [
            sum({bits.get(weight) or 0 for weight in group["params"]})
            for group in update.optimizer.param_groups
        ]
        self.weights: WeakMap[Tensor, int] = WeakMap()
        for weight in update.parameters():
            if (bit := bits.get(weight)) and weight.requires_grad:
                self.weights[weight] = bit
        self.steps = self.traced_passes = 0
        # In how many passes each cut lay between these weights and the loss, and which of them.
        self.sightings: Counter[Cut] = Counter()
        self.behind: dict[Cut, int] = {}
        self._first_values: dict[int, list[float]] = {}

    def bits(self) -> int:
        return sum(bit for _, bit in self.weights.items())

    def among(self, bits: int) -> list[Tensor]:
        return [weight for weight, bit in self.weights.items() if bit & bits]

    def forget(self, bits: int) -> None:
        for weight in self.among(bits):
            self.weights.pop(weight)

    def note_step(self, *, zeros_count: bool) -> list[Tensor]:
        """Returns those that have got a gradient now. Zeros are none, if `zeros_count`."""
        self.steps += 1
        trained = [
            weight
            for weight, _ in self.weights.items()
            if weight.grad is not None and not (zeros_count and _is_zero(weight.grad))
        ]
        for weight in trained:
            self.weights.pop(weight)
        if self.steps == 1:
            read = list(self.weights.items())[:_MAX_READ_WEIGHTS]
            self._first_values = {bit: _some_values(weight) for weight, bit in read}
        return trained

    def change_otherwise(self, weights: list[Tensor]) -> bool:
        """As an average of other weights does. Weight decay acts on zero gradients too."""
        return any(
            weight.grad is None and first != _some_values(weight)
            for weight in weights
            if (first := self._first_values.get(self.weights[weight])) is not None
        )

    def have_own_group(self, bits: int) -> bool:
        """A learning rate of their own shows that they are meant to train."""
        return any(group and not group & ~bits for group in self.groups)


def part_holding(names: Names, weights: list[Tensor]) -> nn.Module | None:
    """The module that holds them all, and the fewest others."""
    wanted = set(map(id, weights))
    parts = [
        (len(held), part is model, depth, part)
        for model in names.models()
        for depth, part in enumerate(model.modules())
        if wanted <= (held := set(map(id, part.parameters())))
    ]
    return min(parts, key=lambda entry: entry[:3])[3] if parts else None


def owners(names: Names, weights: list[Tensor]) -> list[nn.Module]:
    wanted = set(map(id, weights))
    parts = (part for model in names.models() for part in model.modules())
    return [part for part in parts if wanted & set(map(id, part.parameters(recurse=False)))]


def come_from_a_hub(names: Names, weights: list[Tensor]) -> bool:
    """`from_pretrained` fills a model without `load_state_dict`."""
    wanted = set(map(id, weights))
    parts = (part for model in names.models() for part in model.modules())
    loaded = (part for part in parts if peek.attribute(part, "name_or_path"))
    return any(wanted & set(map(id, part.parameters())) for part in loaded)


def mirror(weights: list[Tensor], trained: list[Tensor]) -> bool:
    """Whether a trained network has the same layers, as for a target network or a teacher."""
    shapes = Counter(weight.shape for weight in weights)
    return any(len(shape) > 1 for shape in shapes) and shapes <= Counter(w.shape for w in trained)


def _is_zero(gradient: Tensor) -> bool:
    return storages.is_plain(gradient) and not gradient.any()


def _some_values(weight: Tensor) -> list[float]:
    values = internals.local_values(weight.detach())
    if not storages.is_plain(values) or not values.is_contiguous():
        return []
    return values.view(-1)[:: max(1, values.numel() // _VALUES_READ)].tolist()
