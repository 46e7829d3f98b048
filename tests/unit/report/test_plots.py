import math
import re

from hypothesis import given
from hypothesis import strategies as st

from artifacts._records.steps import Step, Steps
from artifacts._report import plots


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
    plot = plots.plot("loss", enumerate([1.0, 2.0, math.nan, 3.0, -math.inf]), bad=2)

    assert plot.path.count("M") == 2
    assert [label for _, label in plot.non_finite] == ["step 2: NaN", "step 4: -Inf"]
    assert plot.marker[0] == plot.non_finite[0][0]


def test_thinning_keeps_a_lone_spike():
    values = [1.0] * 100_000
    values[54_321] = 50.0

    plot = plots.plot("loss", enumerate(values))

    assert len(heights(plot)) < 1000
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

    (plot,) = plots.step_plots(Steps(history=rows))

    assert len(plot.non_finite) == 1


def test_a_run_without_optimizer_steps_is_plotted_by_pass():
    (plot,) = plots.step_plots(Steps(history=[Step(step=0, loss=1.0), Step(step=0, loss=2.0)]))

    assert plot.x_label == "pass"
    assert plot.dots[0][0] < plot.dots[1][0]


def test_metrics_without_numeric_steps_are_plotted_in_order():
    series = {"ppl": [([0, 1], 9.0), ([0, 2], 8)], "phase": [(0, "a"), (1, "b")]}

    (plot,) = plots.metric_plots(series)

    assert (plot.title, plot.x_label, plot.last) == ("ppl", "entry", "8")
