import pytest
import torch
from support.scenes import scene_of
from torch import nn

from artifacts._containment import Unavailable
from artifacts._sections import model as section


def described(model):
    return section.capture(scene_of(model)).data.models[0]


def modules(model):
    return {row.path: row for row in described(model).modules}


def test_modules_come_in_pre_order_with_their_counts():
    model = nn.Sequential(nn.Sequential(nn.Linear(2, 3), nn.ReLU()), nn.BatchNorm1d(3))
    assert [
        (row.path, row.type, row.parameters, row.total_parameters)
        for row in described(model).modules
    ] == [
        ("", "Sequential", 0, 15),
        ("0", "Sequential", 0, 9),
        ("0.0", "Linear", 9, 9),
        ("0.1", "ReLU", 0, 0),
        ("1", "BatchNorm1d", 6, 6),
    ]


def test_the_tree_shows_settings_sharing_and_changes_of_mode():
    shared = nn.Linear(2, 2, bias=False)
    model = nn.Sequential(shared, nn.Dropout(0.5).eval(), shared)
    linear = "Linear(in_features=2, out_features=2, bias=False)  # 4 parameters"
    assert section.tree_text(described(model)).splitlines() == [
        "model: Sequential()  # 4 parameters, train mode",
        f"  0: {linear}",
        "  1: Dropout(p=0.5, inplace=False)  # eval mode",
        f"  2: {linear}, same module as 0",
    ]


def test_a_link_to_an_ancestor_is_not_followed():
    model = nn.Sequential(nn.Linear(2, 2))
    model[0].parent = model
    assert list(modules(model)) == ["", "0"]


def test_very_deep_nesting_does_not_hit_the_recursion_limit():
    model = nn.Identity()
    for _ in range(1200):
        model = nn.Sequential(model)
    assert len(modules(model)) == 1201


def test_the_user_s_own_methods_are_not_called():
    class Loud(nn.Linear):
        def fail(self, *args, **kwargs):
            pytest.fail("the user's code ran")

        extra_repr = __repr__ = named_parameters = named_children = fail

    assert "in_features=2" in modules(Loud(2, 2))[""].extra


def test_a_module_whose_init_failed_is_described():
    assert modules(nn.Linear.__new__(nn.Linear))[""].total_parameters == 0


def test_lazy_layers_have_no_parameters_yet():
    assert modules(nn.LazyLinear(3))[""].total_parameters == 0


@pytest.mark.filterwarnings("ignore")
def test_scripted_modules_keep_their_class_names():
    scripted = torch.jit.script(nn.Sequential(nn.Linear(2, 2)))
    assert [row.type for row in modules(scripted).values()] == ["Sequential", "Linear"]


def test_without_a_model_the_section_is_skipped():
    with pytest.raises(Unavailable, match="no model"):
        section.capture(scene_of())
