"""What is known about the run so far: counts, history and optimizers. Imports no torch."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING

from .history import History, Row
from .listener import Listener
from .switch import switch

if TYPE_CHECKING:
    from torch.optim import Optimizer

    from .._records.findings import Finding

# Positions in `RunState.counts`. A beat is a model call, a backward pass or an optimizer step.
BEATS, STEPS, BEATS_AT_STEP, COUNTS = range(4)


class RunState:
    def __init__(self) -> None:
        # A supervisor swaps in memory that it shares.
        self.counts: list[int] | memoryview = [0] * COUNTS
        self.history = History()
        self.sync = False
        self.keep_models = False
        # Each is called at every beat.
        self.listeners: tuple[Callable[[], None], ...] = ()
        self.on_row: Callable[[Row], None] | None = None
        self.on_finding: Callable[[Finding], None] | None = None
        # Why recording stopped early, if it did.
        self.fault: str | None = None
        # Present once torch is imported.
        self.observer: Listener | None = None
        self._optimizers: weakref.WeakValueDictionary[int, Optimizer] = (
            weakref.WeakValueDictionary()
        )
        self.latest_optimizer: Callable[[], Optimizer | None] = lambda: None
        self._kept: dict[type, object] = {}

    @property
    def step(self) -> int:
        """Completed optimizer steps, over all optimizers."""
        if switch.stepped:
            self.count_compiled_step()
        return self.counts[STEPS]

    def count_step(self) -> None:
        counts = self.counts
        counts[STEPS] += 1
        counts[BEATS] = counts[BEATS_AT_STEP] = counts[BEATS] + 1

    def count_compiled_step(self) -> None:
        if switch.stepped and switch.listener is self.observer:
            switch.stepped = False
            self.count_step()

    def add_listener(self, listener: Callable[[], None]) -> None:
        self.listeners = (listener, *self.listeners)

    def remove_listener(self, listener: Callable[[], None]) -> None:
        self.listeners = tuple(other for other in self.listeners if other != listener)

    def optimizers(self) -> list[Optimizer]:
        return list(self._optimizers.values())

    def note_optimizer(self, optimizer: Optimizer) -> bool:
        """Returns whether it is new."""
        self.latest_optimizer = weakref.ref(optimizer)
        is_new = id(optimizer) not in self._optimizers
        if is_new:
            self._optimizers[id(optimizer)] = optimizer
            self.keep(optimizer)
        return is_new

    def keep(self, value: object) -> None:
        """Under `keep_models`, the latest of each class outlives the function that made it."""
        if self.keep_models:
            self._kept[type(value)] = value

    def drop_kept(self) -> None:
        self._kept = {}

    def clear(self) -> None:
        self.count_compiled_step()
        self.counts[STEPS], self.history = 0, History()
        self.latest_optimizer = lambda: None
        self._optimizers.clear()
