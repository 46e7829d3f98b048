"""Parts of a model, and terms of a loss, that are cut off from the graph."""

import pytest
from support.checked import checked

SCRIPT = """\
import copy, numpy as np
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.head, self.extra = nn.Linear(4, 6), nn.Linear(6, 3), nn.Linear(6, 1)
        self.scale = nn.Parameter(torch.tensor(2.0))

    def forward(self, x):
        {forward}

net = Net()
{setup}
opt = torch.optim.SGD({weights}, 0.1)
for step in range({steps}):
    x, y = torch.randn(8, 4), torch.randint(3, (8,))
    out = net(x)
    loss = F.cross_entropy(out, y)
    {loss}
    opt.zero_grad()
    loss.backward()
    opt.step()
    {after}
"""
PLAIN = "return self.head(self.body(x).tanh())"
FROZEN = "with torch.no_grad(): h = self.body(x)\n        return self.head(h)"
LOADED = "net.load_state_dict(Net().state_dict())"
GROUPS = "[{'params': net.body.parameters(), 'lr': 0.01}, {'params': net.head.parameters()}]"


def run(forward=PLAIN, setup="", loss="", after="", weights="net.parameters()", steps=7, **how):
    parts = {"forward": forward, "setup": setup, "loss": loss, "after": after}
    return checked(SCRIPT.format(**parts, weights=weights, steps=steps), **how)


@pytest.mark.parametrize(
    ("features", "named"),
    [
        ("self.body(x).detach()", "`detach()`"),
        ("self.body(x).data", "`.data`"),
        ("torch.autograd.Variable(self.body(x).data, requires_grad=True)", "`.data`"),
        ("torch.tensor(self.body(x).tolist())", "`tolist()`"),
        ("torch.from_numpy(np.tanh(self.body(x).detach().numpy()))", "`detach()`"),
        ("torch.tensor(np.tanh(self.body(x).detach().numpy()))", "`detach()`"),
        ("F.one_hot(self.body(x).argmax(1), 6).float()", "`argmax()`"),
        ("(self.body(x) > 0).float()", "`gt()`"),
        ("torch.distributions.Normal(self.body(x), 1).sample()", "`rsample()`"),
        ("self.body(x).round()", "gradient of zero"),
    ],
)
def test_a_cut_part_is_named_with_the_line_that_cuts(features, named):
    result = run(f"h = {features}\n        return self.head(h)")
    finding = result.assert_found("no-gradient", "`body` (Linear)", named, origin="h = ")
    assert finding.module == "body"


def test_a_part_under_no_grad_is_reported_while_the_run_goes_on():
    result = run(FROZEN, steps=20, like_bare=True)
    result.assert_found("no-gradient", "in 16 steps", "no_grad", origin="h = ")


def test_a_weight_that_is_used_as_a_python_number():
    result = run("return self.head(self.body(x)) / self.scale.item()")
    result.assert_found("no-gradient", "`scale`", "`item()`", origin=".item()")


def test_a_loss_that_is_wrapped_anew_cuts_off_the_whole_model():
    result = run(loss="loss = torch.tensor(loss.item(), requires_grad=True)")
    result.assert_found("no-gradient", "4 trainable parameters", origin="loss.item()")


def test_loaded_weights_count_only_with_a_learning_rate_of_their_own():
    run(FROZEN, LOADED).assert_quiet("cut_graph")
    run(FROZEN, LOADED, weights=GROUPS).assert_found("no-gradient", "`body`", origin="h = ")


@pytest.mark.parametrize(
    ("term", "named"),
    [
        ("0.1 * out.square().mean().item()", "`item()`"),
        ("float(out.detach().abs().mean())", "`detach()`"),
        ("0.1 * sum(p.norm().item() for p in net.parameters())", "`item()`"),
        ("0.1 * sum(p.data.square().sum() for p in net.parameters())", "`.data`"),
        ("torch.tensor([p.norm() for p in net.parameters()]).sum()", "`torch.tensor(...)`"),
        ("torch.tensor(out.var().item(), requires_grad=True)", "`item()`"),
        ("(rate := step / 9) * out.var().item()", "`item()`"),
        ("np.abs(out.detach().numpy()).mean()", "NumPy"),
        ("torch.autograd.grad(loss, out, retain_graph=True)[0].norm()", "create_graph=True"),
        ("(out.argmax(1) != y).float().mean()", "`argmax()`"),
    ],
)
@pytest.mark.filterwarnings("ignore:Converting a tensor")
def test_a_term_without_a_graph(term, named):
    result = run(loss=f"term = {term}\n    loss += term")
    result.assert_found("loss-term-cut", named, "line 23", origin="term = ")
    assert result.ids == ["loss-term-cut"]


def test_a_term_that_begins_later():
    result = run(loss="if step > 10: loss = loss - 0.1 * out.std().detach()", steps=20)
    result.assert_found("loss-term-cut", origin="detach")


TARGET = "net.target = Net()\nnet.target.forward = lambda x: net.target.head(net.target.body(x))"
CORRECT = {
    "straight-through": {
        "forward": "h = self.body(x); return self.head(h + (h.round() - h).detach())"
    },
    "unused head": {"forward": "h = self.body(x); self.extra(h).detach(); return self.head(h)"},
    "frozen": {"forward": FROZEN, "setup": "net.body.requires_grad_(False)"},
    "frozen in eval mode": {"forward": FROZEN, "setup": "net.body.eval()"},
    "not in the optimizer": {"forward": FROZEN, "weights": "net.head.parameters()"},
    "trained before": {
        "forward": FROZEN,
        "setup": "first = torch.optim.SGD(net.body.parameters())\n"
        "net.body(torch.ones(4)).sum().backward(); first.step(); first.zero_grad()",
    },
    "stop-gradient": {"loss": "loss = loss + F.mse_loss(out, net(x + 1).detach())"},
    "target network": {"setup": TARGET, "loss": "loss = F.mse_loss(out, net.target(x).detach())"},
    "detached weights": {"loss": "loss = (out.softmax(1).detach() * out).sum() / loss.item()"},
    "baseline": {"loss": "loss = (out[:, 0] * (y - out[:, 1].detach())).mean()"},
    "logged total": {"loss": "total = loss + out.mean().item()"},
    "constant": {"loss": "shown = loss.item()\n    loss = loss + 0.9 + 0.01 * step"},
    "surrogate": {"loss": "loss = loss + ((out.argmax(1) != y).float().mean() - loss).detach()"},
    "entropy of a target": {
        "loss": "p = net(x + 1).detach().softmax(1)\n"
        "    loss = (p * p.log()).sum() - (p * out.log_softmax(1)).sum()"
    },
    "checkpoint": {
        "setup": "from torch.utils.checkpoint import checkpoint",
        "forward": "return checkpoint(self.head, self.body(x), use_reentrant=True)",
        "loss": "loss = loss + out.square().mean()",
    },
}


@pytest.mark.parametrize("name", CORRECT)
def test_correct_code_is_quiet(name):
    run(**CORRECT[name]).assert_quiet("cut_graph")


@pytest.mark.parametrize(("fooling", "origin"), [("fake.detach()", "fooled = "), ("cut", "cut = ")])
def test_the_cut_that_a_generators_own_pass_goes_through_is_blamed(fooling, origin):
    script = f"""
        maker, critic = nn.Linear(2, 3), nn.Linear(3, 1)
        for_maker, for_critic = (torch.optim.SGD(net.parameters()) for net in (maker, critic))
        for _ in range(18):
            for_critic.zero_grad()
            critic(torch.randn(4, 3)).mean().backward()
            fake = maker(torch.randn(4, 2))
            cut = fake.detach()
            (-critic(cut)).mean().backward()
            for_critic.step()
            for_maker.zero_grad()
            fooled = critic({fooling}).mean()
            fooled.backward()
            for_maker.step()
    """
    result = checked(script)
    result.assert_found("no-gradient", "`detach()`", origin=origin)
    assert result.ids == ["no-gradient"]
