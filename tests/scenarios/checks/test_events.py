"""What the checks are told of a run, heard by a check that only listens."""

import pytest
from support.checked import checked

from artifacts._recorder.checks import dead_units
from artifacts._recorder.checks.watching.check import Check


@pytest.fixture
def heard(monkeypatch):
    events = []

    class Listening(Check):
        needs = "nothing"

        def model_starts(self, call):
            events.append(("model", call.is_close))

        def module_returned(self, call):
            names = self.run.names
            events.append(("module", names.path(call.module), names.built_at(call.module).line))

        def function_returned(self, call):
            events.append(("function", call.name, call.site.line))

        def backward_starts(self, backward):
            site = self.run.names.site_of_node(backward.losses[0].grad_fn)
            events.append(("backward", site and site.line))

        def update_starts(self, update):
            events.append(("update", update.number, update.parameters()[0].grad is not None))

    monkeypatch.setattr(dead_units, "CHECK", Listening)
    return events


MODEL = """\
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 2)

    def forward(self, x):
        return self.layer(x).tanh()

    def loss(self, x):
        return self.layer(x).sum()

net, x = Net(), torch.ones(4, 3)
"""


def test_a_close_pass_tells_of_layers_functions_and_their_lines(heard):
    checked(MODEL + "net(x).sum().backward()")
    assert heard == [
        ("model", True),
        ("function", "linear", 11),
        ("module", "layer", 8),
        ("function", "tanh", 11),
        ("module", "", 16),
        ("function", "sum", 17),
        ("backward", 17),
    ]


def test_a_layer_that_another_method_calls_is_named_by_its_model(heard):
    checked(MODEL + "net.loss(x).backward()")
    assert ("module", "layer", 8) in heard


def test_close_looks_become_rare(heard):
    checked(MODEL + "for _ in range(300): net(x).sum().backward()")
    looks = [event[1] for event in heard if event[0] == "model"]
    assert all(looks[:7])
    assert sum(looks[40:]) == 9


def test_the_first_evaluation_is_looked_at_whenever_it_comes(heard):
    script = "for _ in range(50): net(x).sum().backward()\nwith torch.no_grad():\n"
    checked(MODEL + script + "    for _ in range(5): net(x)")
    assert [event[1] for event in heard if event[0] == "model"][50:] == [True] * 3 + [False] * 2


def test_an_update_starts_once_and_after_its_closure(heard):
    script = """\
class Wrapping(torch.optim.SGD):
    def step(self, closure=None):
        return super().step(closure)

torch.optim.SGD(net.parameters())
Wrapping(net.parameters()).step(lambda: net(x).sum().backward())
"""
    checked(MODEL + script, like_bare=True)
    assert [event for event in heard if event[0] == "update"] == [("update", 0, True)]


def test_a_close_look_keeps_the_transformers_fast_path():
    script = """
        layer = nn.TransformerEncoderLayer(16, 2, batch_first=True)
        net = nn.TransformerEncoder(layer, 2).eval()
        padding = torch.arange(5) >= torch.tensor([[3], [5]])
        with torch.no_grad():
            print(net(torch.randn(2, 5, 16), src_key_padding_mask=padding).tolist())
    """
    assert "0.0, 0.0" in checked(script, like_bare=True).stdout


def test_a_check_that_raises_is_ended_and_the_run_goes_on(monkeypatch):
    class Broken(Check):
        def model_starts(self, call):
            raise ValueError("ours")

    monkeypatch.setattr(dead_units, "CHECK", Broken)
    monkeypatch.setenv("ARTIFACTS_STRICT", "0")
    outcome = checked(MODEL + "net(x).sum().backward()", like_bare=True).outcome("dead_units")
    assert (outcome.status, outcome.reason) == ("failed", "ValueError: ours")
