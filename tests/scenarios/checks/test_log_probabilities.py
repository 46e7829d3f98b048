"""A loss that needs log-probabilities and gets something else."""

import pytest
from support.losses import trained

NET = "x, y, q = torch.randn(8, 3), torch.randint(1, 4, (8,)), torch.rand(8, 4).softmax(1)\n"
NET += "net = nn.Linear(3, 4)"


@pytest.mark.parametrize(
    ("body", "fact", "origin"),
    [
        ("p = net(x).softmax(1); nn.NLLLoss()(p, y)", "probabilities from `softmax`", "p = "),
        ("p = net(x).softmax(1); F.kl_div(p, q, reduction='sum')", "`kl_div`", "p = "),
        ("F.nll_loss(net(x), y) / 2", "raw logits", "nll_loss"),
        ("F.kl_div(net(x), q, reduction='batchmean')", "raw logits", "kl_div"),
        ("F.ctc_loss(net(x)[:, None], y[None, :2], [8], [2])", "raw logits", "ctc_loss"),
    ],
)
def test_values_above_zero_are_no_log_probabilities(body, fact, origin):
    trained(NET, body, steps=1).assert_found("not-log-probabilities", fact, origin=origin)


@pytest.mark.parametrize(
    "body",
    [
        "F.nll_loss(net(x).log_softmax(1), y)",
        "F.nll_loss((net(x).softmax(1) + 1e-6).log(), y)",
        "F.kl_div(net(x).log_softmax(1), q, reduction='batchmean')",
        "-(-F.nll_loss(net(x).softmax(1), y, reduction='none')).log().mean()",
        "z = net(x); F.nll_loss(z, y) + z.logsumexp(1).mean()",
        "1 + F.nll_loss(net(x).softmax(1), y)",
        "z = net(x); hit = F.nll_loss(z.softmax(1), y); F.cross_entropy(z, y)",
    ],
)
def test_look_alikes_are_quiet(body):
    trained(NET, body).assert_quiet("log_probabilities")
