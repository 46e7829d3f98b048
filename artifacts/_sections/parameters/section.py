"""The `parameters` section: statuses and statistics of every tensor, and the optimizers' groups."""

from __future__ import annotations

import sys
from typing import Any

from ..._containment import Unavailable
from ..._scene.additions import StatusAddition
from ..._scene.scene import Captured, Scene
from ..._values.text import one_line


def capture(scene: Scene) -> Captured:
    parameters: list[dict[str, Any]] = []
    optimizers: list[dict[str, Any]] = []
    added = [(addition.name, addition.status) for addition in scene.added(StatusAddition)]
    # Statuses added by hand are written even for a run without torch.
    if sys.modules.get("torch") is not None and (scene.models or scene.optimizers):
        from .statuses import survey

        parameters, optimizers = survey(scene)
    elif not added:
        raise Unavailable("no model or optimizer was found")

    lines = [*added, *((row["name"], ", ".join(row["status"])) for row in parameters)]
    return Captured(
        {
            "parameters": parameters,
            "added": [{"name": name, "status": status} for name, status in added],
            "optimizers": optimizers,
        },
        {"parameters.txt": "".join(_line(scene, name, status) for name, status in lines)},
    )


def _line(scene: Scene, name: str, status: str) -> str:
    line = f"{name} :: {status}"
    # Escaping first would hide a secret of several lines from the writer's redaction.
    return (line if line.isprintable() else one_line(scene.redactor.text(line))) + "\n"
