"""The accelerators that need little or nothing beyond the shared interface."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .base import Accelerator

if TYPE_CHECKING:
    from .._records.environment import DeviceInfo


class Mps(Accelerator):
    """Apple's GPU. It has no start to ask about, and its own names for the memory counters."""

    def is_started(self) -> bool:
        backend = self._backend
        if not hasattr(backend, "get_rng_state"):
            return False
        return bool(backend.is_available() and backend.current_allocated_memory())

    def _describe(self, index: int) -> DeviceInfo:
        device = super()._describe(index)
        device.total_memory = self._ask("recommended_max_memory")
        device.allocated = self._ask("current_allocated_memory")
        return device


OTHERS = (
    Accelerator("xpu", is_readable=True),
    Mps("mps", is_readable=True),
    Accelerator("mtia"),
    Accelerator("npu"),
    Accelerator("hpu"),
)
