"""What a call depends on beside its arguments: the random generators, and autocast."""

from __future__ import annotations

import random
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._devices import ACCELERATORS, CUDA
from .._torch import internals, trees

_AUTOCAST_DEVICES = ("cpu", *(kind.name for kind in ACCELERATORS if kind.is_readable))
_NUMBERS = (np.ndarray, int, float)
_CPU_GENERATOR = torch.default_generator
gpu_may_be_started, gpu_is_started = CUDA.start_checks()
cpu_state = _CPU_GENERATOR.get_state


class RandomState:
    gpu: tuple[int, Tensor] | None = None
    python: Any = None
    numpy: Any = None

    def __init__(self, cpu: Tensor) -> None:
        self.cpu = cpu

    def look_at_gpu(self) -> None:
        if gpu_is_started():
            self.gpu = CUDA.current_rng_state()

    def look_beyond_torch(self) -> None:
        self.python, self.numpy = random.getstate(), _numpy_state()

    def has_moved_beyond_torch(self) -> bool:
        if self.python is None:
            return False
        if random.getstate() != self.python:
            return True
        now, then = (trees.flatten(state, _NUMBERS) for state in (_numpy_state(), self.numpy))
        return not all(map(np.array_equal, now, then))

    def restore(self, *, on_cpu: bool) -> None:
        _CPU_GENERATOR.set_state(self.cpu)
        if self.gpu is not None and not on_cpu:
            CUDA.set_rng_state(*self.gpu)
        if self.python is not None:
            random.setstate(self.python)
            np.random.set_state(self.numpy)


def _numpy_state() -> dict[str, Any]:
    return np.random.get_state(legacy=False)


def autocast_state() -> tuple[tuple[str, torch.dtype], ...]:
    """(device type, dtype) for each kind of device on which autocast is on."""
    found = []
    for device in _AUTOCAST_DEVICES if internals.any_autocast() else ():
        if torch.is_autocast_enabled(device):
            found.append((device, torch.get_autocast_dtype(device)))
    return tuple(found)
