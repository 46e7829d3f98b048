"""Layers through which no gradient passes, and sparse ones that are sound."""

import pytest
from support.checked import checked
from support.tables import cases

LOOP = """\
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(8, 32), nn.Linear(32, 1)
        self.act = {act}

    def forward(self, x):
        return {forward}

net = Net()
{setup}
opt = torch.optim.{optimizer}
for step in range({steps}):
    x = {batch}
    loss = {loss}
    opt.zero_grad()
    loss.backward()
    opt.step()
    {after}
{end}
"""
USUAL = {
    "act": "nn.ReLU()",
    "forward": "self.last(self.act(self.first(x)))",
    "setup": "",
    "optimizer": "SGD(net.parameters(), 0.01)",
    "steps": 34,
    "batch": "torch.randn(32, 8)",
    "loss": "(net(x) - 1).square().mean()",
    "after": "",
    "end": "",
}
BIAS = "nn.init.constant_(net.first.bias, -20)"
ZEROS = "for p in net.parameters(): nn.init.zeros_(p)"
KILL = "if step == {}: net.first.bias.data.fill_(-20)"


def run(like_bare=False, **changes):
    return checked(LOOP.format(**USUAL | changes), like_bare=like_bare)


DEAD = {
    "a bias": ({"setup": BIAS}, ["`act` (ReLU)", "32 of its 32", "`first`", "start"], "constant_"),
    "in place, on sequences": (
        {"setup": BIAS, "act": "nn.ReLU6(inplace=True)", "batch": "torch.randn(4, 5, 8)"},
        ["(ReLU6)", "32 of its 32"],
        "constant_",
    ),
    "a clamp": (
        {"setup": "net.first.bias.data -= 20", "forward": "self.last(self.first(x).clamp(min=0))"},
        ["`clamp` on line 12"],
        ".clamp(",
    ),
    "channels": (
        {
            "setup": "net.first, net.last = nn.Conv1d(8, 32, 3), nn.Conv1d(32, 1, 1)\n" + BIAS,
            "batch": "torch.randn(4, 8, 7)",
        },
        ["32 of its 32"],
        "constant_",
    ),
    "a last activation": (
        {
            "setup": "net.last.bias.data -= 20",
            "forward": "F.relu(self.last(self.act(self.first(x))).squeeze(1))",
        },
        ["it outputs 0", "`last`", "Remove this last activation"],
        "F.relu",
    ),
    "a huge rate": (
        {"optimizer": "Adam(net.parameters(), 3)", "batch": "torch.rand(32, 8)", "steps": 44},
        ["alive before", "learning rate is 3"],
        "Adam(",
    ),
    "zeros before a ReLU": ({"setup": ZEROS}, ["all zero"], "zeros_"),
    "zeros before a tanh": ({"setup": ZEROS, "act": "nn.Tanh()"}, ["all zero"], "zeros_"),
    "a GELU": ({"setup": BIAS, "act": "nn.GELU()"}, ["next to no gradient"], "constant_"),
    "saturation": (
        {"act": "nn.Sigmoid()", "batch": "1000 * torch.rand(32, 8)"},
        ["saturated", "may be unscaled"],
        "nn.Sigmoid",
    ),
    "after the last close look": (
        {"after": KILL.format(40), "steps": 44, "end": "with torch.no_grad(): net(x)"},
        ["from step 44"],
        "SGD(",
    ),
}


@cases("changes, facts, origin", DEAD, quick=5)
def test_a_layer_that_passes_no_gradient(changes, facts, origin):
    run(**changes).assert_found("dead-units", *facts, origin=origin)


def test_it_is_told_before_the_run_ends_and_changes_nothing():
    end = "import sys; print('the end', file=sys.stderr)"
    result = run(like_bare=True, setup=BIAS, end=end)
    assert result.stderr.index("is dead") < result.stderr.index("the end")


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_a_function_that_initialises_can_still_be_scripted():
    script = """
        @torch.jit.script
        def cleared(x):
            return nn.init.zeros_(x)
        print(cleared(torch.ones(2)).tolist())
    """
    assert checked(script).stdout == "[0.0, 0.0]\n"


SOUND = {
    "most units dead": {"setup": "net.first.bias.data[:26] = -20"},
    "a wide, sparse layer": {
        "setup": "net.first, net.last = nn.Linear(8, 512), nn.Linear(512, 1)\n"
        "net.first.bias.data[40:] = -20",
        "optimizer": "SGD(net.parameters(), 1e-5)",
    },
    "one module at two places": {"forward": "self.act(self.last(self.act(self.first(x))) + 5)"},
    "a hinge that reaches zero": {
        "loss": "F.relu(-9 - net(x)).mean() + F.relu(net(x) + -9).mean()"
    },
    "a penalty that reaches zero": {
        "setup": "net.last.bias.data -= 20",
        "loss": "F.relu(out := net(x)).mean() + (out + 20).square().mean()",
    },
    "a residual that starts at zero": {
        "setup": "net.extra = nn.Linear(8, 32)\nfor p in net.extra.parameters(): nn.init.zeros_(p)",
        "forward": "self.last(self.act(self.extra(x) + self.first(x)))",
    },
    "a last layer that starts at zero": {"setup": "nn.init.zeros_(net.last.weight)"},
    "a layer that recovers": {"setup": BIAS, "after": "if step == 20: net.first.bias.data.zero_()"},
    "a late recovery": {
        "after": KILL.format(30) + "\n    if step == 36: net.first.bias.data.zero_()",
        "steps": 40,
    },
    "one sample at a time": {"batch": "torch.randn(1, 8)"},
    "the same sample throughout": {"batch": "torch.ones(32, 8)", "act": "nn.Tanh()"},
    "a confident classifier": {
        "forward": "torch.sigmoid(self.first(x)[:, :1] * 0 + self.last(self.act(self.first(x))))",
        "setup": "net.last.weight.data *= 1000",
        "optimizer": "SGD(net.parameters(), 0.0)",
    },
}


@cases("changes", SOUND, quick=5)
def test_a_sound_layer(changes):
    run(**changes).assert_quiet("dead_units")
