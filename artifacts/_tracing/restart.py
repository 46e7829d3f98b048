"""Starts the record afresh, for a process that holds many runs: cells, tests or sweep jobs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .history import History

if TYPE_CHECKING:
    from .recorder import Recorder

# What ties the observer to torch and to the call under way, as against what it has seen.
# A run's loader starts before its first model call, which is when a notebook restarts.
_KEPT = ("between", "in_compiled_code", "loaders", "_paused", "_remove_patches")


def restart(recorder: Recorder | None) -> None:
    """The wrappers stay in torch: other collectors may rely on them, and Dynamo guards on them."""
    if recorder is None or recorder.observer is None:
        return
    observer = recorder.observer
    recorder.rest()
    observer.count_compiled_step()
    recorder._step, recorder.history = 0, History()
    recorder._optimizers.clear()
    kept = {name: value for name, value in vars(observer).items() if name in _KEPT}
    type(observer).__init__(observer, recorder)
    vars(observer).update(kept)
