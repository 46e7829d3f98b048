"""Graphs that stay alive from step to step."""

import pytest
from support.checked import checked

SCRIPT = """\
import collections
class Meter:
    sum = 0
def main():
    net = nn.Sequential(nn.Linear(2, 64), nn.Tanh(), nn.Linear(64, 1))
    opt = torch.optim.SGD(net.parameters(), 0.01)
    kept, total, meter, large = {kept}, 0, Meter(), torch.randn(4000, 2)
    for step in range({steps}):
        loss = net(torch.randn(4, 2)).square().mean()
        {before}
        opt.zero_grad()
        loss.backward()
        opt.step()
        {after}
main()
"""


def run(after="", before="", steps=10, kept="[]"):
    return checked(SCRIPT.format(after=after, before=before, steps=steps, kept=kept))


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("kept.append(value)", "`kept` stores 8 tensors"),
        ("kept.append({'step': step, 'loss': value})", "`kept` stores 8 tensors"),
        ("total += value", "`total` is one tensor"),
        ("meter.sum = meter.sum + value", "`meter.sum` is one tensor"),
    ],
)
def test_validation_results_that_are_stored_with_their_graphs(line, name):
    result = run(f"value = net(large).mean()\n        {line}")
    result.assert_found("kept-graphs", name, "8 optimizer steps", "8.19 MB", origin=line)
    assert result.ids == ["kept-graphs"]


def test_graphs_that_have_had_their_backward_count_only_when_they_are_many():
    run("total += loss").assert_quiet("kept_graphs")
    result = run("total += loss", steps=95)
    result.assert_found("kept-graphs", "`total`", "No activations", origin="total += loss")


def test_one_evaluation_that_keeps_the_graph_of_every_batch():
    result = run("for _ in range(10 * (step == 3)): total += net(large).mean()\n        total = 0")
    result.assert_found("kept-graphs", "No backward pass", origin="total += net")


def test_a_running_statistic_with_a_graph():
    script = """
        class Net(nn.Linear):
            variance = 1

            def forward(self, x):
                self.variance = 0.9 * self.variance + 0.1 * super().forward(x).var(0)
                return super().forward(x)

        net = Net(2, 64)
        opt = torch.optim.SGD(net.parameters())
        for _ in range(13):
            opt.zero_grad()
            opt.zero_grad()
            net(torch.randn(2000, 2)).mean().backward()
            opt.step()
    """
    checked(script).assert_found("kept-graphs", "`Net.variance`", origin="self.variance = ")


CORRECT = {
    "numbers": {"after": "kept.append(net(large).mean().item()); total += loss.detach()"},
    "the last step's": {"after": "value = net(large)"},
    "a window": {"after": "kept.append(net(large).mean())", "kept": "collections.deque(maxlen=9)"},
    "an episode": {
        "before": "kept = []\n        for _ in range(10): kept.append(net(large).mean())\n"
        "        loss = torch.stack(kept).sum()",
        "steps": 4,
    },
}


@pytest.mark.parametrize("name", CORRECT)
def test_correct_code_is_quiet(name):
    run(**CORRECT[name]).assert_quiet("kept_graphs")
