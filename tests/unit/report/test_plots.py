import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from artifacts._records.failure import Failure
from artifacts._records.steps import BadStep, Step, Steps
from artifacts._report import plots
from artifacts._report.training import training_of


def heights(plot):
    return [float(y) for y in re.findall(r"[\d.]+", plot.path)[1::2]]


def test_a_wide_positive_range_gets_a_log_scale():
    plot = plots.plot("loss", enumerate([0.01, 1.0, 100.0]))

    low, middle, high = (y for _, y, _ in plot.dots)
    assert plot.log
    assert low - middle == middle - high


def test_a_narrow_or_signed_range_stays_linear():
    assert not plots.plot("loss", enumerate([2.0, 0.5])).log
    assert not plots.plot("loss", enumerate([-1.0, 1e6])).log


def test_non_finite_values_break_the_line_and_are_marked():
    plot = plots.plot("loss", enumerate([1.0, 2.0, math.nan, 3.0, -math.inf]), marker=(2, "bad"))

    assert plot.path.count("M") == 2
    assert [label for _, label in plot.non_finite] == ["step 2: NaN", "step 4: -Inf"]
    assert plot.marker[0] == plot.non_finite[0][0]


def test_thinning_keeps_a_lone_spike():
    values = [1.0] * 100_000
    values[54_321] = 50.0

    plot = plots.plot("loss", enumerate(values))

    assert len(heights(plot)) < 1600
    assert min(heights(plot)) == plots.TOP


def test_close_values_get_labels_that_differ():
    labels = [text for _, text in plots.plot("loss", enumerate([1.00001, 1.00005])).y_ticks]

    assert len(set(labels)) == len(labels) > 1


@given(st.lists(st.floats(), min_size=1, max_size=6))
def test_any_values_are_drawn_inside_the_picture(values):
    plot = plots.plot("loss", enumerate(values))

    assert plot.dots or plot.non_finite
    assert all(plots.TOP <= y <= plots.BOTTOM for _, y, _ in plot.dots)


def test_a_bad_pass_is_not_hidden_by_a_later_one_of_the_same_step():
    rows = [Step(step=0, loss=1.0), Step(step=1, loss=math.nan), Step(step=1, loss=2.0)]

    (plot,) = training_of(Steps(history=rows)).plots

    assert len(plot.non_finite) == 1


def test_a_run_without_optimizer_steps_is_plotted_by_pass():
    (plot,) = training_of(Steps(history=[Step(step=0, loss=1.0), Step(step=0, loss=2.0)])).plots

    assert plot.x_label == "kept pass"
    assert plot.dots[0][0] < plot.dots[1][0]


def test_metrics_without_numeric_steps_are_plotted_in_order():
    series = {"ppl": [([0, 1], 9.0), ([0, 2], 8)], "phase": [(0, "a"), (1, "b")]}

    (plot,) = plots.metric_plots(series)

    assert (plot.title, plot.x_label, plot.last) == ("ppl", "kept entry", "8")


@pytest.mark.parametrize(
    ("low", "high"), [(-0.000121, -0.00012095), (1.23456e9, 1.234563e9), (1e13, 1e13 + 4000)]
)
def test_labels_are_their_ticks_values(low, high):
    plot = plots.plot("metric", enumerate([low, high]))

    (_, bottom, _), (_, top, _) = plot.dots
    assert len(plot.y_ticks) > 1
    for y, text in plot.y_ticks:
        drawn = low + (high - low) * (bottom - y) / (bottom - top)
        assert abs(float(text) - drawn) < (high - low) / 100


def test_a_reading_from_before_the_failed_step_says_so():
    rows = [Step(step=n, loss=0.015) for n in range(3)]

    (plot,) = training_of(Steps(history=rows), Failure(step=3)).plots

    assert (plot.last, plot.marker[1]) == ("0.015 at step 2", "ended in step: 3")


def test_an_early_bad_step_has_its_own_rows_and_rate():
    rows = [
        Step(step=n, loss=math.nan if n >= 8 else 10.0**n, lr=100.0 if n < 30 else 1e-4)
        for n in range(1000)
    ]
    steps = Steps(history=rows[::50], recent=rows[-200:], lead_up=rows[:9], first_bad=BadStep(8))

    training = training_of(steps)

    assert training.bad_rate == 100
    assert [row.step for row in training.lead_up] == list(range(9))
    assert len(training.lead_up_plots[0].dots) == 8
    assert training.plots[-1].title == "Learning rate"
