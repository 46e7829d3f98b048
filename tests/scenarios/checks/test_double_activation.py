"""A softmax or sigmoid applied twice."""

import pytest
from support.checked import checked
from support.losses import trained

DATA = "x, y, hot = torch.randn(8, 3), torch.randint(4, (8,)), torch.rand(8, 4).round()\n"
NET = DATA + "net = nn.Linear(3, 4)"


@pytest.mark.parametrize(
    ("first", "loss"),
    [
        ("net(x).softmax(-1)", "F.cross_entropy(p, y)"),
        ("net(x).softmax(-1)", "F.nll_loss(p.log_softmax(1), y)"),
        ("net(x).softmax(-1)", "F.cross_entropy(F.dropout(p.t().double(), 0.1).t()[:4], y[:4])"),
        ("net(x).softmax(-1)", "F.kl_div((p / 2).log_softmax(1), hot.softmax(1), reduction='sum')"),
        ("net(x).softmax(-1)", "-torch.distributions.Categorical(logits=p).log_prob(y).mean()"),
        ("net(x).softmax(-1)", "F.cross_entropy(torch.stack([p, p]).mean(0), y)"),
        ("net(x).sigmoid()", "nn.BCEWithLogitsLoss()(p.view(-1), hot.view(-1))"),
        ("net(x).sigmoid()", "F.binary_cross_entropy(torch.sigmoid(p), hot)"),
        ("net(x).sigmoid()", "1 - (p.sigmoid() * hot).sum() / hot.sum()"),
        ("net(x).sigmoid()", "F.cross_entropy(p, y)"),
    ],
)
def test_the_first_of_two_activations_is_the_origin(first, loss):
    result = trained(NET, f"p = {first}; {loss}", steps=1)
    result.assert_found("double-activation", "raw logits", "[8, 4]", origin=first)


def test_a_layer_of_a_sequential_is_named_where_it_is_listed():
    setup = DATA + "net = nn.Sequential(\n    nn.Linear(3, 4),\n    nn.Softmax(1),\n)"
    result = trained(setup, "nn.CrossEntropyLoss()(net(x), y)", like_bare=True)
    result.assert_found("double-activation", "`CrossEntropyLoss`", "twice", origin="nn.Softmax")


def test_a_softmax_that_is_written_out_is_known_by_its_values():
    result = trained(NET, "e = net(x).exp(); F.cross_entropy(e / e.sum(1, keepdim=True), y)")
    result.assert_found("double-activation", "sums to 1", origin="cross_entropy")


@pytest.mark.parametrize("mode", ["no_grad", "inference_mode"])
def test_a_second_sigmoid_is_found_without_gradients(mode):
    result = checked(f"""
        net = nn.Sequential(nn.Linear(3, 1), nn.Sigmoid()).eval()
        with torch.{mode}():
            print(net(torch.randn(8, 3)).squeeze(1).sigmoid() > 0.5)
    """)
    result.assert_found("double-activation", "0.731", origin="nn.Sigmoid")


@pytest.mark.parametrize(
    "body",
    [
        "F.cross_entropy(net(x).log_softmax(1), y)",
        "F.cross_entropy(net(x).softmax(1).log(), y)",
        "F.cross_entropy(net(x), net(x + 1).softmax(1))",
        "F.binary_cross_entropy_with_logits(net(x), net(x + 1).sigmoid())",
        "F.cross_entropy(net(x).sigmoid() / 0.07, y)",
        "F.cross_entropy(net(x).sigmoid() * 20, y)",
        "F.cross_entropy(net(x).sigmoid() * net(x), y)",
        "F.cross_entropy(net(x).softmax(1) @ torch.randn(4, 4), y)",
        "(net(x).sigmoid().softmax(1) * net(x)).sum(1).square().mean()",
        "(F.gumbel_softmax(net(x).softmax(1).log()) - hot).square().mean()",
        "-torch.distributions.Categorical(net(x).softmax(1)).log_prob(y).mean()",
        "net(x).sigmoid().logsumexp(1).mean()",
        "F.cross_entropy(torch.cat([net(x).sigmoid(), net(x)], 1)[:, 4:], y)",
    ],
)
def test_look_alikes_are_quiet(body):
    trained(NET, body).assert_quiet("double_activation")


def test_a_distribution_is_called_by_its_name():
    script = """
        scores = nn.Linear(4, 3)(torch.randn(5, 4)).softmax(1)
        policy = torch.distributions.Categorical(logits=scores)
        policy.log_prob(policy.sample()).mean().backward()
    """
    checked(script).assert_found("double-activation", "`Categorical(logits=...)`", origin="softmax")
