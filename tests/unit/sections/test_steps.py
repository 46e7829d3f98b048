import math

import pytest
import torch
from support.scenes import scene_of
from torch import nn

from artifacts._sections import steps


def trained(count, extra=lambda step: 0):
    model = nn.Linear(3, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(count):
        optimizer.param_groups[0]["lr"] = 0.01 if step < 30 else 1e-4
        optimizer.zero_grad()
        (model(torch.rand(4, 3)).square().mean() + extra(step)).backward()
        optimizer.step()
    return model, optimizer


def captured(recorder, **fields):
    with recorder.paused():
        return steps.capture(scene_of(recorder=recorder, **fields)).data


def test_a_long_run_keeps_its_spikes_and_its_early_rate(recorder):
    trained(1500, lambda step: 1e4 if step in (301, 603, 905) else 0)

    history = captured(recorder).history

    assert len(history) < 1200
    assert [row.step for row in history if row.loss > 1000] == [301, 603, 905]
    assert (history[0].step, history[0].lr) == (0, 0.01)


@pytest.mark.parametrize("afterwards", ["nothing", "another scalar", "evaluation"])
def test_a_loss_that_the_script_refuses_is_the_last_row(recorder, afterwards):
    model, _optimizer = trained(3)
    _loss = (model(torch.rand(5, 3)) * math.nan).mean()
    if afterwards == "another scalar":
        _penalty = model.weight.norm()
    if afterwards == "evaluation":
        with torch.no_grad():
            model(torch.rand(7, 3))

    data = captured(recorder, exception=ValueError())

    row = data.unfinished
    assert (row.step, row.lr, row.inputs[0].shape) == (3, 0.01, [5, 3])
    assert math.isnan(row.loss) and math.isnan(data.history[-1].loss)
    assert data.first_bad.step == 3


def test_a_step_that_raises_has_its_inputs_and_rate_and_no_loss(recorder):
    model, optimizer = trained(0)
    with pytest.raises(RuntimeError) as raised:
        model(torch.rand(5, 2))

    data = captured(recorder, exception=raised.value, optimizers=[optimizer])

    row = data.unfinished
    assert (row.step, row.lr, row.loss, row.inputs[0].shape) == (0, 0.01, None, [5, 2])
    assert data.first_bad is None


def test_an_evaluation_that_raises_is_no_step(recorder):
    model, _optimizer = trained(2)
    with pytest.raises(RuntimeError) as raised, torch.no_grad():
        model(torch.rand(5, 2))

    assert captured(recorder, exception=raised.value).unfinished is None
