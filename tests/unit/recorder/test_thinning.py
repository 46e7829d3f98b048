"""Short steps get fewer readings, and lose nothing that a failure needs."""

import itertools
import math

import pytest
import torch
from support import TIME_BUDGET
from torch import nn

from artifacts._playback.playbacks import play_back_passes
from artifacts._recorder import thinning

STEADY = thinning.ROWS_BEFORE_THINNING + 5


@pytest.fixture(autouse=True)
def step_seconds(monkeypatch):
    def set_to(seconds):
        monkeypatch.setattr(thinning, "monotonic", itertools.count(step=seconds).__next__)

    set_to(0.001)
    return set_to


class Run:
    def __init__(self):
        self.model = nn.Sequential(nn.Linear(3, 4), nn.Dropout(0.1), nn.Linear(4, 1))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-4)
        self.losses = []

    def steps(self, count, rows=4, extra=lambda output: 0):
        for _ in range(count):
            self.optimizer.zero_grad()
            output = self.model(torch.rand(rows, 3))
            loss = (output - 9).square().mean() + extra(output)
            loss.backward()
            self.optimizer.step()
            self.losses.append(loss.item())
        return self


def rows_of(recorder):
    recorder.observer.health.read_finished(wait=True)
    return list(recorder.history.recent)


def test_every_step_keeps_its_loss_and_shapes_and_some_their_norm_and_rate(recorder):
    run = Run().steps(STEADY + 30).steps(1, rows=3).steps(2)
    rows = rows_of(recorder)
    assert [(row["step"], row["loss"]) for row in rows] == list(enumerate(run.losses))
    assert [row["inputs"][0]["shape"][0] for row in rows[-4:]] == [4, 3, 4, 4]
    full = [row["step"] for row in rows if row["grad_norm"] is not None]
    assert full == [*range(64), 80, 97]
    assert full == [row["step"] for row in rows if row["lr"] == 1e-4]


def test_long_steps_are_not_thinned(recorder, step_seconds):
    step_seconds(0.2)
    Run().steps(STEADY)
    assert None not in [row["grad_norm"] for row in rows_of(recorder)]


def test_a_loss_that_jumps_gets_a_full_row(recorder):
    Run().steps(STEADY).steps(1, extra=lambda output: 1e4)
    assert [row["grad_norm"] is None for row in rows_of(recorder)[-2:]] == [True, False]


@pytest.mark.parametrize(
    ("extra", "what", "op"),
    [
        (lambda output: (output - 99).log().sum(), "loss", "log"),
        (lambda output: (output * 0).sqrt().sum(), "gradient", "sqrt"),
    ],
)
def test_a_bad_step_among_thinned_ones_is_exact_and_plays_back(recorder, extra, what, op):
    run = Run().steps(STEADY)
    before = run.model[0].weight.detach().clone()
    assert recorder.observer.health.thinning.glances_left > 0
    run.steps(1, extra=extra)

    bad = recorder.observer.health.bad
    assert (bad.pass_.step, bad.what) == (STEADY, what)
    assert torch.equal(bad.weights[id(run.model[0].weight)], before)
    with recorder.paused():
        tape = play_back_passes(None, recorder.observer, None, {}, {}, TIME_BUDGET).birth
    assert tape.reached == what
    assert any(op in call.name for call in tape.calls)


@pytest.mark.parametrize("change", ["none", "thawed", "replaced"])
def test_one_bad_gradient_value_is_seen_at_once(recorder, change):
    run = Run()
    run.model[0].bias.requires_grad_(change != "thawed")
    run.steps(STEADY)
    if change == "replaced":
        run.model[0].bias = nn.Parameter(torch.zeros(4))
    spoil = torch.tensor([0, 0, -math.inf, 0])
    run.model[0].bias.requires_grad_().register_hook(lambda gradient: gradient + spoil)
    run.steps(1)
    assert recorder.observer.health.bad.pass_.step == STEADY


def test_parameters_can_be_swapped_in_a_thinned_run(recorder):
    run = Run().steps(STEADY)
    weight = run.model[0].weight
    torch.utils.swap_tensors(weight, nn.Parameter(torch.zeros(1)))
    assert weight.tolist() == [0]
