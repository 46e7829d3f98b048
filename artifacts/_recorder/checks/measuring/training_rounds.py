"""How often a run goes round its training data."""

from __future__ import annotations

from torch import Tensor

from ...tensor_refs import TensorRef
from ..watching.events import ModuleCall
from ..watching.weak_map import WeakMap


class Rounds:
    def __init__(self) -> None:
        # Whether every pass is over the same tensor, so that a step is an epoch.
        self.is_full_batch = False
        # The fewest starts of any loader that feeds training; None without such a loader.
        self.begun: int | None = None
        self._starts: WeakMap[object, int] = WeakMap()
        self._starting: WeakMap[object, None] = WeakMap()
        self._has_started = False
        self._input: TensorRef | None = None
        self._input_pass = -1

    def loader_starts(self, loader: object) -> None:
        self._starting[loader] = None
        self._has_started = True

    def model_starts(self, call: ModuleCall, passes: int) -> None:
        if self._has_started:
            if call.grad_enabled:
                for loader, _ in self._starting.items():
                    self._starts[loader] = (self._starts.get(loader) or 0) + 1
                self.begun = min((count for _, count in self._starts.items()), default=1)
            self._starting.clear()
            self._has_started = False
        if call.is_close and call.grad_enabled and passes != self._input_pass:
            inputs: list[Tensor] = call.inputs()
            self.is_full_batch = bool(inputs and self._input and self._input() is inputs[0])
            self._input, self._input_pass = TensorRef(inputs[0]) if inputs else None, passes
