"""The `parameters` section: statuses and statistics of every tensor, and the optimizers' groups."""

from __future__ import annotations

import sys
import time
from contextlib import AbstractContextManager

from ..._containment import Unavailable
from ..._host import cutoff
from ..._records.parameters import AddedStatus, Parameters
from ..._scene.additions import StatusAddition
from ..._scene.scene import Captured, Scene
from ..._values.text import one_line

_LEAST_SECONDS = 20.0


def capture(scene: Scene) -> Captured:
    added = [AddedStatus(given.name, given.status) for given in scene.added(StatusAddition)]
    record = Parameters()
    # Statuses added by hand are written even for a run without torch.
    if sys.modules.get("torch") is not None and (scene.models or scene.optimizers):
        from .statuses import survey

        with _values_read_for(max(_LEAST_SECONDS, scene.options.time_budget)):
            record = survey(scene)
    elif not added:
        raise Unavailable("no model or optimizer was found")

    record.added = added
    lines = [_line(scene, entry.name, entry.status) for entry in added]
    lines += [_line(scene, row.name, ", ".join(row.status)) for row in record.parameters]
    return Captured(record, {"parameters.txt": "".join(lines)})


def _values_read_for(seconds: float) -> AbstractContextManager[None]:
    """Later tensors keep their shape and statuses."""
    deadline = time.monotonic() + seconds
    reason = f"the values were not read within {seconds:g} s; a larger time budget allows more"
    return cutoff.when(lambda: reason if time.monotonic() > deadline else None)


def _line(scene: Scene, name: str, status: str) -> str:
    line = f"{name} :: {status}"
    # Escaping first would hide a secret of several lines from the writer's redaction.
    return (line if line.isprintable() else one_line(scene.redactor.text(line))) + "\n"
