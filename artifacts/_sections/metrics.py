"""Metrics, target results and log files, from `add_metric` and from `artifacts.experiment`."""

import os
from pathlib import Path

from .._containment import Unavailable
from .._process import run_log
from .._records.metrics import Metric, Metrics
from .._scene.additions import MetricAddition
from .._scene.scene import Captured, Scene
from .._values.config.plain import to_plain
from .._values.text import safe_file_name, unique_name

MAX_LOG_BYTES = 2**20
# Read before the part that is kept, so that a secret across the cut is still recognised.
_MARGIN_BYTES = 2**16


def capture(scene: Scene) -> Captured:
    log = run_log.current
    added = run_log.SeriesByName()
    for metric in scene.added(MetricAddition):
        added.add(metric.name, metric.value, metric.step)
    logs = _logs(log, scene)
    record = Metrics(
        metrics=[*map(_plain_point, added.points()), *log.metrics.points()],
        names_dropped=added.has_dropped_names or log.metrics.has_dropped_names,
        targets=list(log.targets),
        logs=list(logs),
        context=to_plain(scene.context),
    )
    if record == Metrics():
        raise Unavailable("nothing was logged")
    return Captured(record, dict(logs))


def _plain_point(point: Metric) -> Metric:
    return Metric(point.name, *to_plain([point.value, point.step]))


def _logs(log: run_log.RunLog, scene: Scene) -> dict[str, str]:
    texts = [(path.name, _end_of(path, scene)) for path in list(log.files)]
    texts.append(("run.log", "".join(f"{line}\n" for line in list(log.lines))))
    taken: set[str] = set()
    kept = [(safe_file_name(name), text) for name, text in texts if text]
    return {f"logs/{unique_name(name, taken)}": text for name, text in kept}


def _end_of(path: Path, scene: Scene) -> str | None:
    # Not a pipe or a terminal: reading one would block.
    if not os.path.isfile(path):
        return None
    try:
        with path.open("rb") as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(max(0, size - MAX_LOG_BYTES - _MARGIN_BYTES))
            text = file.read(MAX_LOG_BYTES + _MARGIN_BYTES).decode(errors="replace")
    except OSError:
        return None
    if size <= MAX_LOG_BYTES + _MARGIN_BYTES:
        return text
    kept = scene.redactor.text(text)[_MARGIN_BYTES:]
    return "[earlier lines left out]\n" + (kept.partition("\n")[2] or kept)
