"""The accelerators that need little or nothing beyond the shared interface."""

from typing import Any

from .base import Accelerator


class Mps(Accelerator):
    """Apple's GPU. It has no start to ask about, and its own names for the memory counters."""

    def is_started(self) -> bool:
        backend = self._backend
        if not hasattr(backend, "get_rng_state"):
            return False
        return bool(backend.is_available() and backend.current_allocated_memory())

    def _describe(self, index: int) -> dict[str, Any]:
        return super()._describe(index) | {
            "total_memory": self._ask("recommended_max_memory"),
            "allocated": self._ask("current_allocated_memory"),
        }


OTHERS = (
    Accelerator("xpu", is_readable=True),
    Mps("mps", is_readable=True),
    Accelerator("mtia"),
    Accelerator("npu"),
    Accelerator("hpu"),
)
