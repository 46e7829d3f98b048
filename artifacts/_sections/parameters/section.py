"""The `parameters` section: statuses and statistics of every tensor, and the optimizers' groups."""

from __future__ import annotations

import sys

from ..._containment import Unavailable
from ..._records.parameters import AddedStatus, Parameters
from ..._scene.additions import StatusAddition
from ..._scene.scene import Captured, Scene
from ..._values.text import one_line


def capture(scene: Scene) -> Captured:
    added = [AddedStatus(given.name, given.status) for given in scene.added(StatusAddition)]
    record = Parameters()
    # Statuses added by hand are written even for a run without torch.
    if sys.modules.get("torch") is not None and (scene.models or scene.optimizers):
        from .statuses import survey

        record = survey(scene)
    elif not added:
        raise Unavailable("no model or optimizer was found")

    record.added = added
    lines = [_line(scene, entry.name, entry.status) for entry in added]
    lines += [_line(scene, row.name, ", ".join(row.status)) for row in record.parameters]
    return Captured(record, {"parameters.txt": "".join(lines)})


def _line(scene: Scene, name: str, status: str) -> str:
    line = f"{name} :: {status}"
    # Escaping first would hide a secret of several lines from the writer's redaction.
    return (line if line.isprintable() else one_line(scene.redactor.text(line))) + "\n"
