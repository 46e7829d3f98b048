"""A softmax over another dimension than the classes."""

import pytest
from support.losses import trained

DATA = """\
x, y, rows = torch.randn(8, 3), torch.tensor([0, 1, 1, 3, 2, 2, 2, 0]), torch.arange(8)
words, tags = torch.randn(2, 5, 3), torch.randint(4, (2, 5))
hot, keys = F.one_hot(y, 4).float(), torch.randn(8, 4)
"""
NET = DATA + "net = nn.Linear(3, 4)"


@pytest.mark.parametrize(
    ("scores", "loss", "fact"),
    [
        ("net(x).log_softmax(0)", "F.nll_loss(p, y)", "`dim=1`"),
        ("net(x).log_softmax(0)", "F.cross_entropy(p, y)", "`dim=1`"),
        ("net(x).softmax(0)", "F.nll_loss((p + 1e-8).log(), y)", "add up to"),
        ("net(x).softmax(0)", "-p[rows, y].log().mean()", "[8, 4]"),
        ("net(x).softmax(0)", "-p.gather(1, y[:, None]).log().mean()", "dimension 0"),
        ("net(x).softmax(0)", "-(hot * p.log()).sum(1).mean()", "sums to 1 along dimension 1"),
        ("net(x).softmax(0)", "F.binary_cross_entropy(p, hot)", "dimension 0"),
        ("net(x).softmax(0)", "-torch.distributions.Categorical(p).log_prob(y).mean()", "`dim=1`"),
        ("net(x).log_softmax(0)", "F.kl_div(p, keys.softmax(1), reduction='sum')", "`kl_div`"),
        ("net(words).log_softmax(1)", "F.nll_loss(p.view(-1, 4), tags.view(-1))", "`dim=2`"),
        ("net(words).log_softmax(1)", "F.nll_loss(p.transpose(1, 2), tags)", "[2, 5, 4]"),
        ("net(words).log_softmax(1)", "F.nll_loss(p[:, -1], tags[:, -1])", "`dim=2`"),
        ("net(words).log_softmax(1)", "F.nll_loss(p[tags > 0], tags[tags > 0])", "`dim=2`"),
        ("net(x)[:, :1].softmax(1)", "F.binary_cross_entropy(p, hot[:, :1])", "size 1"),
    ],
)
def test_the_softmax_is_the_origin(scores, loss, fact):
    trained(NET, f"p = {scores}; {loss}").assert_found("softmax-dimension", fact, origin=scores)


def test_a_layer_is_named_where_its_dimension_is_set():
    setup = NET + "\nlast = nn.LogSoftmax(dim=0)"
    result = trained(setup, "nn.NLLLoss()(last(net(x)), y)", like_bare=True)
    result.assert_found("softmax-dimension", "`LogSoftmax`", "`NLLLoss`", origin="dim=0")


def test_a_soft_target_can_be_the_wrong_one():
    body = "p = net(x).log_softmax(1); q = keys.softmax(0); F.kl_div(p, q, reduction='sum')"
    trained(NET, body).assert_found("softmax-dimension", "soft target", origin="q = ")


@pytest.mark.parametrize(
    ("body", "fact"),
    [
        ("F.cross_entropy(net(words), F.one_hot(tags, 4).float())", "movedim(2, 1)"),
        ("F.cross_entropy(net(words[:, :4]), tags[:, :4] // 2)", "no error is raised"),
    ],
)
def test_cross_entropy_with_the_classes_last(body, fact):
    trained(NET, body).assert_found("softmax-dimension", fact, origin="cross_entropy")


@pytest.mark.parametrize(
    "body",
    [
        "s = net(x) @ keys.T; F.nll_loss(s.log_softmax(0), rows) + F.cross_entropy(s, rows)",
        "s = net(x) @ keys.T; -(torch.eye(8) * s.log_softmax(0)).sum()",
        "s = net(x); F.nll_loss(s.log_softmax(0), y) + F.nll_loss(s.log_softmax(1), y)",
        "h = net(x); F.cross_entropy((h[:, :1].softmax(0) * h).sum(0), y[0])",
        "F.nll_loss(net(words).transpose(0, 1).log_softmax(2).flatten(0, 1), tags.T.flatten())",
        "F.nll_loss(net(words).permute(0, 2, 1).log_softmax(1), tags)",
        "F.cross_entropy(net(words[:, :4]).transpose(1, 2), y.view(2, 4))",
        "F.cross_entropy(net(words)[..., 0], y[:2])",
        "F.nll_loss(net(x).T.log_softmax(0).T, y)",
        "-(keys.softmax(0) * net(x).log_softmax(0)).sum()",
        "F.nll_loss(net(x).log_softmax(0).log_softmax(1).log_softmax(0), y)",
        "-(hot * (y > 0)[:, None] * net(x).log_softmax(1)).sum()",
    ],
)
def test_look_alikes_are_quiet(body):
    result = trained(NET, body)
    assert result.outcome("softmax_dimension").status == "passed", result.stderr
