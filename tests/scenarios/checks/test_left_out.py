"""Weights that no optimizer has, by accident and on purpose, with the checks and without."""

from support.checked import checked
from support.diagnosed import diagnose
from support.tables import cases

START = """\
import copy
from torch.optim import SGD
class Net(nn.Module):
    def __init__(self, extra=lambda: []):
        super().__init__()
        self.body, self.head = nn.Linear(4, 4), nn.Linear(4, 4)
        self.extra = extra()

    def forward(self, x):
        for layer in self.extra:
            x = layer(x)
        return self.head(self.body(x))

def train(opt, loss=lambda x: net(x).square().mean(), after=lambda: None, steps=6):
    for _ in range(steps):
        opt.zero_grad()
        loss(torch.randn(8, 4)).backward()
        opt.step()
        with torch.no_grad(): after()

net = Net()
"""
ALL = "opt = SGD(net.parameters(), 0.01)\n"
HEAD = "opt = SGD(net.head.parameters(), 0.01)\n"
LEFT_OUT = "not-in-optimizer"

ACCIDENTS = {
    "a replaced layer": (
        ALL + "net.head = nn.Linear(4, 2)\ntrain(opt)",
        LEFT_OUT,
        "`head.weight`",
        "opt = SGD",
    ),
    "another copy": (
        ALL + "net = copy.deepcopy(net)\ntrain(opt)",
        LEFT_OUT,
        "`body.weight`",
        "SGD(",
    ),
    "a plain list": (
        "net = Net(lambda: [nn.Linear(4, 4), nn.Linear(4, 4)])\n" + ALL + "train(opt)",
        "unregistered-parameters",
        "plain list, so the 2 layers",
        "self.extra =",
    ),
}
# Only a check has seen how the run got there.
LATE_ACCIDENTS = {
    "a layer replaced during the run": (
        ALL + "train(opt, steps=21)\nnet.head = nn.Linear(4, 2)\ntrain(opt)",
        LEFT_OUT,
        "made on line 28",
        "opt = SGD",
    ),
    "a new model for each fold": (
        ALL + "for fold in range(2):\n    train(opt, steps=21)\n    net = Net()",
        LEFT_OUT,
        "another copy",
        "opt = SGD",
    ),
    "unfrozen later": (
        "net.body.requires_grad_(False)\n" + HEAD + "train(opt)\nnet.requires_grad_()\n"
        "train(opt, steps=14)",
        LEFT_OUT,
        "frozen at first",
        "opt = SGD",
    ),
}
MEANT = {
    "two stages": "train(SGD(net.parameters(), 0.01))\n" + HEAD + "train(opt)",
    "the head alone": HEAD + "train(opt)",
    "the head and a bare parameter": "scale = nn.Parameter(torch.ones(1))\n"
    "opt = SGD([*net.head.parameters(), scale], 0.01)\n"
    "train(opt, lambda x: (scale * net(x)).square().mean())\nopt.zero_grad()",
    "an averaged teacher": "teacher = copy.deepcopy(net)\n" + ALL + "def average():\n"
    "    for t, p in zip(teacher.parameters(), net.parameters()): t.data.lerp_(p, 0.1)\n"
    "train(opt, lambda x: F.mse_loss(net(x), teacher(2 * x)), average)",
    "a detached target": ALL + "target = Net()\n"
    "train(opt, lambda x: F.mse_loss(net(x), target(x).detach()))",
    "a perceptual loss": ALL + "judge = Net(lambda: [nn.Linear(4, 4)])\n"
    "train(opt, lambda x: F.mse_loss(judge(net(x)), judge(x)))",
    "updates by hand": "net = Net(lambda: [nn.Linear(4, 4)])\n" + ALL + "def by_hand():\n"
    "    for p in net.extra[0].parameters(): p -= 0.01 * p.grad\ntrain(opt, after=by_hand)",
    "an unused head": "net.pooler = nn.Linear(4, 4)\n" + ALL + "train(opt)",
    "a group added later": ALL + "net.head = nn.Linear(4, 2)\n"
    "opt.add_param_group({'params': net.head.parameters()})\ntrain(opt)",
    "an optimizer for each part": HEAD + "net.body = nn.Linear(4, 4)\n"
    "other = SGD(net.body.parameters(), 0.01)\ntrain(opt)\ntrain(other)",
}


@cases("script, kind, fact, origin", ACCIDENTS | LATE_ACCIDENTS, quick=4)
def test_the_check_tells_of_an_accident(script, kind, fact, origin):
    checked(START + script, like_bare=True).assert_found(kind, fact, origin=origin)


@cases("script", MEANT, quick=20)
def test_the_check_is_quiet_on_what_is_meant(script):
    checked(START + script).assert_quiet("left_out")


def test_points_that_a_module_differentiates_by_are_no_weights():
    script = """
net.points = torch.randn(8, 4, requires_grad=True)
def residual(_):
    (slope,) = torch.autograd.grad(net(net.points).tanh().sum(), net.points, create_graph=True)
    return slope.square().mean()
"""
    checked(START + script + ALL + "train(opt, residual)").assert_quiet("left_out")


@cases("script, kind, fact, origin", ACCIDENTS, quick=0)
def test_the_rule_tells_of_an_accident(script, kind, fact, origin):
    (finding,) = diagnose(START + script, always=True)["findings"]
    assert finding["id"] == kind
    assert fact in finding["summary"]
    # Only a script that is still running has its source in the bundle.
    (finding,) = diagnose(START + script + "\nassert False")["findings"]
    assert (finding["id"], finding["severity"]) == (kind, "cause")
    assert origin in (START + script).splitlines()[finding["origin"]["line"] - 5]


@cases("script", MEANT, quick=1)
def test_the_rule_is_quiet_on_what_is_meant(script):
    assert diagnose(START + script, always=True)["findings"] == []
