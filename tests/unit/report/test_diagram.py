from itertools import combinations

import pytest
from support.report_bundles import make_bundle, module

from artifacts._report.diagram import model_diagrams
from artifacts._storage.bundle_data import BundleData


def draw(modules, failed=None, **sections):
    model = {"name": "model", "type": "Net", "modules": [module("", "Net"), *modules]}
    reader = make_bundle(model={"models": [model]}, failure={"module": failed}, **sections)
    return model_diagrams(BundleData(reader))[0]


def blocks(count):
    modules = [module("h", "ModuleList")]
    for n in range(count):
        modules += [module(f"h.{n}", "Block"), module(f"h.{n}.attn"), module(f"h.{n}.mlp")]
    return modules


def unlike_modules():
    """Thousands, of which no two fold."""
    paths = [f"a{n}" for n in range(15)]
    for level in "bc":
        paths += [f"{path}.{level}{n}" for path in paths for n in range(15)]
    return [module(path, size=n) for n, path in enumerate(sorted(paths))]


def names(boxes):
    return [box.name for box in boxes]


def marks(boxes):
    return {box.name: box.mark for box in boxes if box.mark}


def test_equal_blocks_are_drawn_once():
    assert names(draw(blocks(48)).wide) == ["model", "h", "0 … 47", "attn", "mlp"]


def test_the_failing_block_is_taken_out_of_its_repeats():
    boxes = draw(blocks(12), "h.4.mlp").wide

    assert names(boxes)[2:] == ["0 … 3", "attn", "mlp", "4", "attn", "mlp", "5 … 11"]
    assert marks(boxes) == {"mlp": "failed"}
    assert boxes[-1].detail == "built like 0 … 3"


def test_a_repeated_run_of_layers_is_drawn_once():
    layers = [module(str(n), ("Linear", "ReLU")[n % 2]) for n in range(4000)]

    boxes = draw(layers).wide

    assert [box.type for box in boxes] == ["Net", "repeated block", "Linear", "ReLU"]
    assert boxes[1].tag.startswith("2,000")


def test_layers_of_different_sizes_are_not_called_repeats():
    layers = [module(str(n), extra=f"in_features={n}, out_features=4, bias=True") for n in range(3)]

    assert [box.detail for box in draw(layers).wide[1:]] == ["0 → 4", "1 → 4", "2 → 4"]


@pytest.mark.parametrize("window", ["wide", "narrow"])
def test_thousands_of_unlike_modules_give_a_small_picture_with_the_failure(window):
    boxes = getattr(draw(unlike_modules(), "a9.b7.c8"), window)

    assert len(boxes) < 250
    assert boxes[0].height < 2500
    assert marks(boxes) == {"c8": "failed"}


@pytest.mark.parametrize("window", ["wide", "narrow"])
def test_layers_lie_inside_the_picture_and_do_not_overlap(window):
    root, *boxes = getattr(draw(unlike_modules(), "a9.b7.c8"), window)

    assert all(b.x + b.width <= root.width and b.y + b.height <= root.height for b in boxes)
    for a, b in combinations([box for box in boxes if not box.is_group], 2):
        assert a.x + a.width <= b.x or b.x + b.width <= a.x or abs(a.y - b.y) >= a.height


def test_a_failure_far_down_is_still_marked():
    paths = [".".join(["x"] * depth) for depth in range(1, 1200)]

    assert list(marks(draw([*map(module, paths)], paths[-1]).narrow).values()) == ["failed"]


def test_the_module_that_a_finding_blames_is_marked_too():
    cause = {"severity": "cause", "module": "h.0.attn"}

    boxes = draw(blocks(3), "h.2.mlp", findings=[cause]).wide

    assert marks(boxes) == {"attn": "cause", "mlp": "failed"}


def test_a_failure_in_a_second_model_is_marked_there():
    models = [{"name": name, "modules": [module(""), module("fc")]} for name in ("model", "critic")]
    reader = make_bundle(model={"models": models}, failure={"module": "critic.fc"})

    assert [marks(each.wide) for each in model_diagrams(BundleData(reader))] == [
        {},
        {"fc": "failed"},
    ]
