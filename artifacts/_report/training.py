"""The recorder's steps as the page shows them: plots, and rows for its tables."""

from dataclasses import dataclass

from .._records.failure import Failure
from .._records.steps import Step, Steps
from .plots import Marker, Plot, plot

_LAST_ROWS = 100
_LEAD_UP_ROWS = 20


@dataclass(frozen=True)
class Training:
    plots: list[Plot]
    # Oldest first, down to the step that failed.
    last_rows: list[Step]
    # The steps up to the first bad one, if the run went on for long after it.
    lead_up: list[Step]
    lead_up_plots: list[Plot]
    bad_rate: float | None


def training_of(steps: Steps | None, failure: Failure | None = None) -> Training | None:
    if steps is None:
        return None
    unfinished = [steps.unfinished] if steps.unfinished else []
    last_rows = [*steps.recent, *unfinished][-_LAST_ROWS:]
    marker = None if failure is None or failure.step is None else (failure.step, "ended in step")
    lead_up: list[Step] = []
    bad_rate = None
    if (bad := steps.first_bad) is not None:
        marker = (bad.step, "first bad step")
        known = ([*steps.lead_up, *steps.recent, *unfinished], steps.history)
        rows = next((rows for rows in known if any(row.step == bad.step for row in rows)), [])
        bad_rate = next((row.lr for row in rows if row.step == bad.step), None)
        if last_rows and bad.step < last_rows[0].step:
            lead_up = [row for row in rows if row.step <= bad.step][-_LEAD_UP_ROWS:]
    last = steps.history[-1].step if steps.history else -1
    whole = [*steps.history, *(row for row in (*steps.recent, *unfinished) if row.step > last)]
    # An older bundle's history has no rates.
    with_rates = whole if any(row.lr is not None for row in steps.history) else None
    plots = _plots(whole, with_rates or [*steps.lead_up, *steps.recent], marker)
    lead_up_plots = _plots(lead_up, lead_up, marker)
    return Training([*plots, *_memory_plots(steps)], last_rows, lead_up, lead_up_plots, bad_rate)


def _plots(rows: list[Step], with_rates: list[Step], marker: Marker | None) -> list[Plot]:
    rates = [(row.step, row.lr) for row in with_rates]
    series = {
        "Loss": [(row.step, row.loss) for row in rows],
        "Gradient norm": [(row.step, row.grad_norm) for row in rows],
        "Learning rate": rates if len({rate for _, rate in rates} - {None}) > 1 else [],
    }
    plots = []
    for name, readings in series.items():
        data = [(step, value) for step, value in readings if value is not None]
        if len(data) > 1 and data[0][0] == data[-1][0]:
            # Without an optimizer, the step count stands still.
            plots.append(plot(name, enumerate(value for _, value in data), x_label="kept pass"))
        elif data:
            plots.append(plot(name, data, marker=marker))
    return plots


def _memory_plots(steps: Steps) -> list[Plot]:
    samples = [sample for sample in steps.memory if sample.rss is not None]
    by_step = len({sample.step for sample in samples}) > 1
    memory = [
        ((sample.step or 0) if by_step else index, (sample.rss or 0) / 1e6)
        for index, sample in enumerate(samples)
    ]
    x_label = "step" if by_step else "sample"
    return [plot("Memory (RSS, MB)", memory, x_label=x_label)] if memory else []
