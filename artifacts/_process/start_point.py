"""The generators at one point of a run: noted there, or set back to what a bundle noted.

A library that is not imported yet is dealt with right after its import, and a device as it starts.
"""

import sys
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

from .._containment import contained, describe
from .._devices import Accelerator
from .._host.imports import when_imported
from .._records.start import Point
from .._torch import generators
from .._torch.generators import NUMPY, ON_DEVICES, PYTHON, TORCH, Generator
from . import entropy


class StartPoint:
    """`wanted` is an earlier run's point. `on_problem` hears what of it could not be set."""

    # The open point, which is told when a device starts.
    _open: "StartPoint | None" = None
    _awaited_devices: set[str] = set()  # noqa: RUF012

    def __init__(
        self,
        block: int | None,
        steps_before: int,
        wanted: Point,
        on_change: Callable[[], None],
        on_problem: Callable[[str], None],
    ) -> None:
        self.block = block
        self.steps_before = steps_before
        self._wanted = wanted
        self._on_change = on_change
        self._on_problem = on_problem
        self._state: dict[str, Any] = {}
        self._device_seeds: dict[str, list[int]] = {}
        self._undo = ExitStack()

    def open(self, entropy_root: str) -> None:
        StartPoint._open = self
        self._note(PYTHON)
        self._undo.callback(when_imported("numpy.random", partial(self._on_numpy, entropy_root)))
        self._undo.callback(when_imported("torch", self._on_torch))

    def close(self) -> None:
        StartPoint._open = None
        self._undo.close()

    def to_record(self) -> Point:
        state = generators.to_json(dict(self._state))
        return Point(self.block, self.steps_before, state, dict(self._device_seeds))

    def _note(self, generator: Generator) -> None:
        self._restore(self._wanted.state, generator.key, partial(_set_from_json, generator))
        self._state[generator.key] = generator.get()
        self._on_change()

    def _restore(self, wanted: Mapping[str, Any], key: str, apply: Callable[[Any], None]) -> None:
        if key in wanted:
            try:
                apply(wanted[key])
            except (*generators.BAD_STATE, generators.StateError) as error:
                self._on_problem(f"the {key} generator was not restored ({describe(error)})")

    def _on_numpy(self, entropy_root: str) -> None:
        # Not through `numpy.random`: that attribute is bound only after the import has returned.
        module = sys.modules["numpy.random"]

        def set_state(form: Any) -> None:
            state = generators.from_json({NUMPY.key: form})[NUMPY.key]
            generators.check_numpy_position(state)
            module.set_state(state)

        self._restore(self._wanted.state, NUMPY.key, set_state)
        self._state[NUMPY.key] = module.get_state(legacy=False)
        self._undo.callback(entropy.supply(entropy.Entropy(f"{entropy_root}#{self.block}")))
        self._on_change()

    def _on_torch(self) -> None:
        self._note(TORCH)
        for accelerator, generator in ON_DEVICES.items():
            if accelerator.is_started():
                try:
                    self._note(generator)
                except RuntimeError:
                    continue  # The device has failed, and the user's next call will say so.
            elif generator.key not in self._awaited_devices:
                on_start = partial(StartPoint._on_device_start, accelerator)
                if accelerator.call_at_start(on_start):
                    self._awaited_devices.add(generator.key)

    @staticmethod
    def _on_device_start(accelerator: Accelerator) -> None:
        point = StartPoint._open
        if point is None:
            return
        with contained():
            key = ON_DEVICES[accelerator].key
            point._restore(point._wanted.device_seeds, key, accelerator.set_seeds)
            point._device_seeds[key] = accelerator.seeds()
            point._on_change()


def _set_from_json(generator: Generator, form: Any) -> None:
    generators.set_state(generators.from_json({generator.key: form}))
