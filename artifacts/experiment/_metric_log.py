"""A JSON log of metrics, in the line format of NVIDIA's dllogger."""

import json
import os
import time
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

from .._process import run_log
from .._values.config.plain import to_plain
from ..errors import ArtifactsError
from . import _ranks
from ._logs import empty, open_log_file


class MetricLogger:
    """What `setup_dllogger` returns. Each line is on disk when the call returns."""

    def __init__(self, enabled: bool, filename: str | os.PathLike[str] | None) -> None:
        self._enabled = enabled
        self._started = time.monotonic()
        self._path: Path | None = None
        if enabled and filename is not None:
            with open_log_file(Path(filename)) as file:
                empty(file)
            self._path = Path(filename).absolute()

    def log(self, step: Any, data: Mapping[str, Any], verbosity: int = 1) -> None:
        """Write one line. As in dllogger, one with a `verbosity` above 1 is dropped."""
        if not isinstance(data, Mapping):
            raise ArtifactsError(f"data must map names to values, not be a {type(data).__name__}")
        if not self._enabled or verbosity > 1:
            return
        step, data = to_plain([step, data])
        self._write({"type": "LOG", "step": step, "data": data})
        # dllogger's convention for hyperparameters.
        if step != "PARAMETER":
            for name, value in data.items():
                if isinstance(value, int | float) and not isinstance(value, bool):
                    run_log.current.metrics.add(str(name), value, _step_number(step))

    def metadata(self, metric: str, metadata: Mapping[str, Any]) -> None:
        """Describe a metric, as in `metadata("throughput", {"unit": "tokens/s"})`."""
        self._write({"type": "METADATA", "metric": str(metric), "metadata": to_plain(metadata)})

    def flush(self) -> None:
        """Nothing is buffered; this is here for code written for dllogger."""

    def _write(self, fields: dict[str, Any]) -> None:
        if self._path is None:
            return
        now = datetime.now()
        times = {
            "timestamp": str(now.timestamp()),
            "datetime": str(now),
            "elapsedtime": f"{time.monotonic() - self._started:.6f}",
        }
        with open(self._path, "a", encoding="ascii") as file:
            file.write(f"DLLL {json.dumps(times | fields)}\n")


def setup_dllogger(
    enabled: bool = True, filename: str | os.PathLike[str] | None = None
) -> MetricLogger:
    """A logger with `.log(step, data)`. On ranks other than 0, it does nothing."""
    return MetricLogger(enabled and _ranks.rank() == 0, filename)


def _step_number(step: Any) -> int | float | None:
    """dllogger's steps are often tuples; one such as (epoch, batch) has no single number."""
    if isinstance(step, list) and len(step) == 1:
        step = step[0]
    return step if isinstance(step, int | float) else None
