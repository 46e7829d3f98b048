"""In-place writes, second backwards, missing graphs and weights that never train."""

import pytest
from support.diagnosed import assert_cause, diagnose

GAN = """
        maker, judge = nn.Linear(2, 3), nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 1))
        for_judge = torch.optim.SGD(judge.parameters(), lr=0.1)
        fake = maker(torch.rand(5, 2))
"""


def test_an_optimizer_step_between_forward_and_backward():
    bundle = diagnose(
        GAN
        + """\
        verdict = judge(fake).mean()
        verdict.backward(retain_graph=True)
        for_judge.step()
        (-verdict).backward()
    """
    )
    cause = bundle["findings"][0]
    assert (cause["id"], cause["severity"]) == ("in-place-write", "cause")
    assert "line 10 (`for_judge.step()`)" in cause["summary"]
    assert "1.weight" in cause["summary"]


def test_a_generator_s_output_that_is_not_detached():
    bundle = diagnose(
        GAN
        + """\
        judge(fake).mean().backward()
        judge(fake).mean().neg().backward()
    """
    )
    assert_cause(bundle, "backward-twice", None, "`fake`", "line 8", "detach")


def test_two_losses_of_one_forward():
    bundle = diagnose("""
        features = nn.Linear(2, 3)(torch.rand(5, 2))
        first, second = features.sum(), features.square().sum()
        first.backward()
        second.backward()
    """)
    assert_cause(bundle, "backward-twice", None, "`second`", "`features`", "line 7")


def test_a_weight_derived_once_in_the_constructor():
    bundle = diagnose("""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.raw = nn.Parameter(torch.ones(3))
                self.positive = self.raw.exp()
            def forward(self, x):
                return x * self.positive
        net = nn.Sequential(Net())
        for _ in range(2):
            net(torch.rand(3)).sum().backward()
    """)
    assert_cause(bundle, "backward-twice", "0", "positive", "line 9")


def test_an_assignment_into_a_slice():
    bundle = diagnose("""
        scores = nn.Linear(2, 3)(torch.rand(5, 2)).softmax(1)
        scores[:, 0] = 0
        scores.sum().backward()
    """)
    assert_cause(bundle, "in-place-write", None, "line 6", "softmax")


def test_a_write_to_a_parameter():
    bundle = diagnose("""
        net = nn.Linear(2, 3)
        net(torch.rand(2))
        net.weight.mul_(2)
    """)
    assert_cause(bundle, "in-place-write", None, "Line 7", "to `weight`", "no_grad")


@pytest.mark.parametrize(
    ("loss", "facts"),
    [
        ("net(x).detach().sum()", ["`detach`", "line 6"]),
        ("torch.tensor(net(x).sum().item())", ["`item`", "line 6"]),
        ("torch.no_grad()(net)(x).sum()", ["switched off", "no_grad"]),
    ],
)
def test_what_cuts_the_loss_from_the_weights(loss, facts):
    bundle = diagnose(f"""
        net, x = nn.Linear(2, 3), torch.rand(2)
        loss = {loss}
        loss.backward()
    """)
    assert_cause(bundle, "no-graph", None, *facts)


TRAINING = """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.body, self.out = nn.Linear(2, 3), nn.Linear(3, 1)
                {extra}
            def forward(self, x):
                return self.out(self.body(x){use})
        net = Net()
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
        for _ in range(3):
            optimizer.zero_grad()
            net(torch.rand(4, 2)).square().mean().backward()
            optimizer.step()
        assert {passes}
"""
NEVER_TRAINED = [
    (
        "self.gain = torch.ones(3, requires_grad=True)",
        " * self.gain",
        "unregistered-parameters",
        None,
        "gain",
    ),
    (
        "self.gain = nn.Parameter(torch.ones(3)).double()",
        " + self.gain.float()",
        "unregistered-parameters",
        None,
        "gain",
    ),
    (
        "self.more = {'a': nn.Linear(3, 3)}",
        " + self.more['a'].bias",
        "unregistered-parameters",
        None,
        "ModuleDict",
    ),
    ("self.body.requires_grad_(False)", "", "frozen-parameters", "body", "line 9"),
    ("pass", ".detach()", "no-gradient", "body", "`detach`"),
]


@pytest.mark.parametrize(("extra", "use", "kind", "module", "fact"), NEVER_TRAINED)
def test_weights_that_never_train_explain_a_failed_check(extra, use, kind, module, fact):
    bundle = diagnose(TRAINING.format(extra=extra, use=use, passes=False))
    assert_cause(bundle, kind, module, fact)


def test_they_are_only_a_warning_in_a_run_that_passes():
    extra, use = NEVER_TRAINED[0][:2]
    bundle = diagnose(TRAINING.format(extra=extra, use=use, passes=True), always=True)
    assert [each["severity"] for each in bundle["findings"]] == ["warning"]
