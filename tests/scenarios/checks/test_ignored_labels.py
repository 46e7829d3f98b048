"""Losses in which no label counts."""

import pytest
from support.losses import trained

NET = """\
x, y, none = torch.randn(8, 3), torch.randint(4, (8,)), torch.full((8,), -100)
net, off = nn.Linear(3, 4), torch.zeros(8, dtype=torch.bool)"""
EACH = "each = F.cross_entropy(net(x), y, reduction='none')"


@pytest.mark.parametrize(
    ("body", "facts"),
    [
        ("F.cross_entropy(net(x), none)", ["-100", "NaN", "all 8 labels"]),
        ("F.cross_entropy(net(x), y * 0, ignore_index=0, reduction='sum')", [", 0,", "loss is 0"]),
        ("F.cross_entropy(net(x)[:, :2], y % 2, ignore_index=0)", ["only two classes"]),
        (f"{EACH}; (each * off).sum() / off.sum()", ["all zero", "NaN"]),
        (f"{EACH}; each.masked_fill(~off, 0).mean()", ["all True", "loss is 0"]),
        ("F.cross_entropy(net(x)[off], y[off])", ["selected none"]),
    ],
)
def test_a_loss_without_labels(body, facts):
    trained(NET, body).assert_found("labels-ignored", *facts, origin="loss = ")


def test_it_is_told_after_eight_passes():
    result = trained(NET, "nn.CrossEntropyLoss()(net(x), none)", steps=10, like_bare=True)
    result.assert_found("labels-ignored", "the first 8 backward passes", origin="loss = ")


def test_labels_that_vanish_later():
    result = trained(NET, "F.cross_entropy(net(x), none if step > 6 else y)", steps=41)
    result.assert_found("labels-ignored", "32 backward passes in a row", origin="loss = ")


def test_one_term_that_never_has_a_label():
    body = "z = net(x); aux = F.cross_entropy(z, none); F.cross_entropy(z, y) + aux"
    trained(NET, body, steps=32).assert_found("labels-ignored", "this term", origin="aux = ")


@pytest.mark.parametrize(
    "body",
    [
        "F.cross_entropy(net(x), none if step % 5 < 2 else y, reduction='sum')",
        "F.cross_entropy(net(x), y.where(torch.arange(8) == 0, -100))",
        "F.cross_entropy(net(x), y, ignore_index=0)",
        "z = net(x); F.cross_entropy(z, y) + F.cross_entropy(z, y if step == 20 else none)",
        f"{EACH}; each.mean() + (each * off).mean()",
        f"{EACH}; (each * (off | (step > 30))).mean()",
        f"{EACH}; each.mean() * min(step, 1)",
    ],
)
def test_labels_that_are_only_rare_are_quiet(body):
    result = trained(NET, body, steps=33)
    assert result.outcome("ignored_labels").status == "passed", result.stderr
