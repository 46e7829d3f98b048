"""Predictions that broadcast against their targets."""

import pytest
from support.checked import checked
from support.losses import trained

pytestmark = pytest.mark.filterwarnings("ignore:Using a target size")

NET = "x, y, w = torch.randn(8, 3), torch.randn(8), torch.rand(8)\nnet = nn.Linear(3, 1)"


@pytest.mark.parametrize(
    ("body", "origin"),
    [
        ("e = net(x) - y; (e ** 2).mean()", "e = "),
        ("e = y[:, None] - net(x).squeeze(); e.abs().sum() / 8", "e = "),
        ("e = net(x) - y; e.square().sum(1).mean().sqrt()", "e = "),
        ("e = net(x) - y; torch.where(e.abs() < 1, e * e / 2, e.abs() - 0.5).mean()", "e = "),
        ("e = y - net(x); torch.max(0.9 * e, -0.1 * e).mean()", "e = "),
        ("nn.MSELoss()(net(x), y)", "MSELoss"),
        ("(F.smooth_l1_loss(net(x), y, reduction='none') * w).mean()", "smooth_l1"),
        ("e = (net(x) - y[:, None]) ** 2; (e * w).sum() / w.sum()", "e * w"),
        ("p = net(x).sigmoid(); -(w * p.log() + (1 - w) * (1 - p).log()).mean()", "p.log()"),
        ("-torch.distributions.Normal(net(x), 1.0).log_prob(y).mean()", "Normal"),
        ("q = net(x); t = y[:, None] + 0.9 * q.detach().max(1)[0]; F.huber_loss(q, t)", "t = "),
        ("v = net(x); a = y - v.detach(); a = a / a.std(); -(v.squeeze() * a).mean()", "a = y"),
        ("e = net(x) - y; e.norm()", "e = "),
        (
            "d = torch.distributions.Categorical(logits=net(x) * x); "
            "p = d.log_prob((y > 0).long()[:, None]); -(p.exp() * w).mean()",
            "log_prob",
        ),
        ("p = net(x) + net(-x).squeeze(); (p - y).pow(2).mean()", "p = "),
    ],
)
def test_pairs_that_are_all_treated_alike_are_a_mistake(body, origin):
    trained(NET, body, steps=1).assert_found("silent-broadcast", "[8, 1]", "[8, 8]", origin=origin)


def test_a_channel_of_one_against_masks_without_it():
    setup = "x, y, net = torch.randn(4, 1, 5, 5), torch.rand(4, 5, 5), nn.Conv2d(1, 1, 1)"
    body = "p = net(x).sigmoid(); 1 - 2 * (p * y).sum() / (p.sum() + y.sum())"
    result = trained(setup, body, like_bare=True)
    result.assert_found("silent-broadcast", "[4, 4, 5, 5]", origin="p * y")


@pytest.mark.parametrize("loss", ["F.mse_loss(net(x), t)", "-(net(x).squeeze().exp() * t).mean()"])
def test_a_target_that_was_spread_before_the_model_ran(loss):
    result = trained(NET + "\nt = y[:, None] + w", loss)
    result.assert_found("silent-broadcast", "earlier broadcast", origin=loss)


@pytest.mark.parametrize("metric", ["(net(x) - y).abs()", "((net(x) > 0) == (y > 0)).float()"])
def test_a_metric_is_found_without_gradients(metric):
    result = checked(f"{NET}\nwith torch.no_grad():\n    print({metric}.mean())")
    result.assert_found("silent-broadcast", "metric", origin="print")


@pytest.mark.parametrize(
    "body",
    [
        "s = net(x); F.softplus(s.squeeze(1) - s)[y[:, None] > y].mean()",
        "s = net(x); (1 - (s - s.T) * (y[:, None] - y).sign()).relu().mean()",
        "(1 - (net(x) - net(-x).squeeze(1))).square().mean()",
        "F.softplus(y - net(x).squeeze(1)[:, None]).mean()",
        "(net(x) - y).square().min(1).values.mean()",
        "-(-(net(x) - y).square()).exp().mean(1).log().mean()",
        "s = net(x); 2 * (s - y).abs().mean() - (s - s.squeeze(1)).abs().mean()",
        "F.mse_loss(net(x) * w, torch.ones(8, 8))",
        "F.cross_entropy(-(net(x) - y).abs(), torch.arange(8))",
        "d = (net(x) - y).square(); d.diagonal().mean() - d.mean()",
        "(net(x).square() + w).mean()",
        "(net(x) * torch.rand(8, 8)).mean()",
        "gaps = y[:, None] - y; (net(x) * gaps).mean()",
        "e = y[:, None] - net(x).squeeze(); ((w - (e < 0).float()).abs() * e.abs()).mean()",
        "(net(x).expand(8, 3) - y[:, None]).square().mean()",
        "s = net(x); gap = (s - y).square().mean(); s.square().mean()",
    ],
)
def test_pairs_that_are_meant_are_quiet(body):
    result = trained(NET, body)
    assert result.outcome("broadcast").status == "passed", result.stderr
