"""Facts that only the live process has, and that some family of causes needs."""

from collections.abc import Callable
from typing import Any

from ..._containment import contained
from ..._host.budget import OutOfTime, time_limit
from ..._scene.scene import Captured, Scene
from . import backward, compiling, loading, memory, model_parts

_SECONDS_EACH = 5.0

PROBES: dict[str, Callable[[Scene], Any]] = {
    "loaders": loading.loaders,
    "sample": loading.failed_sample,
    "settings": model_parts.settings,
    "unregistered": model_parts.unregistered,
    "state_dict": model_parts.rejected_state,
    "backward": backward.graph_trouble,
    "compile": compiling.compiled_line,
    "memory": memory.holders,
}


def capture(scene: Scene) -> Captured:
    clues: dict[str, Any] = {"problems": []}
    for name, probe in PROBES.items():
        with contained(clues["problems"].append):
            try:
                with time_limit(_SECONDS_EACH):
                    clues[name] = probe(scene)
            except OutOfTime:
                clues["problems"].append(f"{name}: out of time")
    return Captured(clues)
