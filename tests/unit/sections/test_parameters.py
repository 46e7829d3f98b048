import math

import numpy as np
import pytest
import torch
from support.scenes import scene_of
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

from artifacts._containment import Unavailable
from artifacts._recorder import recorder
from artifacts._records.convert import to_plain
from artifacts._records.parameters import AddedStatus
from artifacts._scene.additions import StatusAddition
from artifacts._sections.parameters import section as parameters_section
from artifacts._values import jsonform


def rows(model=None, **fields):
    data = parameters_section.capture(scene_of(model, **fields)).data
    return {row.name: row for row in data.parameters}


def having(status, model=None, **fields):
    return [name for name, row in rows(model, **fields).items() if status in row.status]


def layers(*names):
    return nn.ModuleDict({name: nn.Linear(2, 2, bias=False) for name in names})


def backward(*modules):
    for module in modules:
        module(torch.ones(1, 2)).sum().backward()


def sgd(*modules):
    return torch.optim.SGD([p for module in modules for p in module.parameters()], lr=0.1)


class Unused(nn.Module):
    def __init__(self):
        super().__init__()
        self.used, self.spare = layers("a", "b").values()

    def forward(self, x):
        return self.used(x)


def test_the_text_lists_added_statuses_and_then_every_tensor():
    model = nn.BatchNorm1d(2)
    model.weight.requires_grad_(False)
    captured = parameters_section.capture(
        scene_of(model, additions=[StatusAddition("x", "encrypted")])
    )
    assert captured.files["parameters.txt"].splitlines() == [
        "x :: encrypted",
        "weight :: frozen",
        "bias :: trainable, all-zero",
        "running_mean :: buffer, all-zero",
        "running_var :: buffer",
        "num_batches_tracked :: buffer, all-zero",
    ]
    assert captured.data.added == [AddedStatus("x", "encrypted")]


def test_an_added_status_stays_on_one_line():
    captured = parameters_section.capture(scene_of(additions=[StatusAddition("a\nb", "c\x1b[2J")]))
    assert captured.files["parameters.txt"].rstrip("\n").isprintable()


def test_an_empty_scene_is_skipped():
    with pytest.raises(Unavailable, match="no model"):
        parameters_section.capture(scene_of())


def test_non_finite_values_and_gradients_are_marked_and_counted():
    model = layers("a", "b")
    model.a.weight.data[0] = math.nan
    model.b.weight.data[0, 0] = math.inf
    model.a.weight.grad = torch.tensor([[math.inf, 1.0], [2.0, 3.0]])
    model.b.weight.grad = torch.full((2, 2), math.nan)
    found = rows(model)
    assert found["a.weight"].status == ["trainable", "nan", "gradient-inf"]
    assert found["b.weight"].status == ["trainable", "inf", "gradient-nan"]
    assert (found["a.weight"].nan, found["a.weight"].grad.max) == (2, 3.0)


def test_sparse_gradients_have_statistics():
    model = nn.Embedding(5, 2, sparse=True)
    model(torch.tensor([1, 1])).sum().backward()
    assert rows(model)["weight"].grad.max == 2.0


@pytest.mark.parametrize("how", ["parameter", "module", "memory"])
def test_every_name_of_a_tied_weight_is_listed(how):
    model = layers("a", "b", "c")
    if how == "parameter":
        model.b.weight = model.a.weight
    elif how == "module":
        model["b"] = model.a
    else:
        model.b.weight.data = model.a.weight.data.t()
    assert having("tied", model) == ["a.weight", "b.weight"]
    assert [row.tied_to for row in rows(model).values()] == [None, "a.weight", None]


def test_slices_of_one_flat_buffer_are_not_tied():
    model = layers("a", "b")
    model.a.weight.data, model.b.weight.data = torch.ones(2, 2, 2)
    assert having("tied", model) == []


def test_non_persistent_buffers_are_listed():
    model = nn.Module()
    model.register_buffer("mask", torch.ones(2), persistent=False)
    model.register_buffer("absent", None)
    assert {name: row.persistent for name, row in rows(model).items()} == {"mask": False}


def test_meta_and_lazy_parameters():
    model = nn.Sequential(nn.Linear(2, 2, bias=False, device="meta"), nn.LazyBatchNorm1d())
    assert having("meta", model) == ["0.weight"]
    assert having("lazy", model) == ["1.weight", "1.bias", "1.running_mean", "1.running_var"]
    assert having("tied", model) == []


@pytest.mark.filterwarnings("ignore")
def test_dynamically_quantized_layers_show_their_packed_weights():
    model = nn.ModuleDict({"rnn": nn.GRU(4, 4), "a": nn.Linear(4, 4), "b": nn.Linear(4, 4)})
    found = rows(torch.ao.quantization.quantize_dynamic(model))
    assert found.keys() == dict(model.named_parameters()).keys()
    assert (found["a.weight"].dtype, found["a.weight"].status) == ("qint8", ["frozen"])
    assert found["b.weight"].max == pytest.approx(model.b.weight.max().item(), abs=0.01)
    assert not any(row.tied_to for row in found.values())


@pytest.mark.filterwarnings("ignore")
def test_a_script_module_has_its_parameters_and_buffers():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2))
    assert list(rows(torch.jit.script(model))) == list(model.state_dict())


def test_wrappers_do_not_show_in_names():
    model = layers("a", "b")
    model["a"] = torch.compile(model.a, backend="eager")
    model["b"] = checkpoint_wrapper(model.b)
    assert list(rows(nn.DataParallel(model))) == ["a.weight", "b.weight"]


def test_later_models_are_prefixed_by_their_names():
    assert list(rows(layers("a"), models={"critic": layers("a")})) == [
        "a.weight",
        "critic.a.weight",
    ]


def test_a_model_inside_or_around_another_is_not_listed_twice():
    outer = layers("a", "b")
    assert list(rows(outer, models={"part": outer.a})) == ["a.weight", "b.weight"]
    assert list(rows(outer.a, models={"whole": outer})) == ["weight", "whole.b.weight"]


def test_only_trainable_parameters_are_missed_in_the_optimizers():
    model = layers("a", "b", "left_out", "frozen")
    model.frozen.requires_grad_(False)
    optimizers = [sgd(model.a), sgd(model.b)]
    assert having("not-in-optimizer", model, optimizers=optimizers) == ["left_out.weight"]


def test_without_an_optimizer_nothing_is_missing_from_it():
    assert having("not-in-optimizer", layers("a")) == []


def test_a_parameter_that_only_the_optimizer_has_is_listed_and_counted():
    model = layers("body", "head")
    optimizer = sgd(model)
    model["head"] = nn.Linear(2, 3, bias=False)
    data = parameters_section.capture(scene_of(model, optimizers=[optimizer])).data
    stray = data.parameters[-1]
    assert stray.name == "optimizer.param_groups.0.params.1"
    assert (stray.shape, stray.status) == ([2, 2], ["trainable", "not-in-model"])
    (group,) = data.optimizers[0].groups
    assert (group.parameters, group.foreign) == (["body.weight"], 1)


def test_group_settings_are_plain_data():
    model = layers("a", "b")
    groups = [
        {"params": model.a.parameters(), "lr": torch.tensor(0.5), "schedule": object()},
        {"params": model.b.parameters(), "weight_decay": np.float32(0.25)},
    ]
    data = parameters_section.capture(scene_of(model, optimizers=[torch.optim.AdamW(groups)])).data
    first, second = (group.settings for group in data.optimizers[0].groups)
    assert (first["lr"], first["betas"], first["schedule"]) == (0.5, [0.9, 0.999], "<object>")
    assert second["weight_decay"] == 0.25
    assert "AdamW" in jsonform.dumps(to_plain(data))


def test_no_gradient_marks_the_parameter_that_backward_missed():
    model = Unused()
    backward(model)
    assert having("no-gradient", model) == ["spare.weight"]
    assert having("no-gradient", model, optimizers=[sgd(model)]) == ["spare.weight"]


def test_no_gradient_is_silent_after_zero_grad():
    model = Unused()
    backward(model)
    model.zero_grad()
    assert having("no-gradient", model) == []


def test_gradients_outside_an_optimizer_do_not_accuse_its_parameters():
    model = layers("generator", "critic", "forgotten")
    optimizers = [sgd(model.generator), sgd(model.critic)]
    backward(*model.values())
    optimizers[1].zero_grad()
    assert having("no-gradient", model, optimizers=optimizers) == []


def test_the_recorder_remembers_missing_gradients_past_zero_grad():
    model = Unused()
    optimizer = sgd(model)
    active = recorder.acquire()
    try:
        for _ in range(4):
            backward(model)
            optimizer.step()
            optimizer.zero_grad()
        marked = having("no-gradient", model, optimizers=[optimizer], recorder=active)
    finally:
        recorder.release()
    assert marked == ["spare.weight"]
