"""A NaN or Inf is found by looking at real values, and the error names the op."""

import pytest
import torch

import artifacts

MODEL = """
class Head(nn.Module):
    def forward(self, h, bad):
        {}

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.drop, self.head = nn.Linear(4, 4), nn.Dropout(0.2), Head()

    def forward(self, x, bad):
        return self.head(self.drop(self.fc(x)), bad)

model = Net()
train(model, lambda step: model(torch.randn(6, 4), step == 1).mean(), steps=4)
"""
CUSTOM = """
class Root(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        result = x.sqrt()
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx, grad):
        return grad / (2 * ctx.saved_tensors[0])
"""
CHECKPOINT = "from torch.utils.checkpoint import checkpoint\n"
CASES = {
    "log of a negative": (MODEL.format("return h.log() if bad else h"), "log in head produced"),
    "log of zero": (MODEL.format("return h.relu().log() if bad else h"), "log in head produced"),
    "zero over zero": (
        MODEL.format(
            "return (h * (not bad)) / (h * (not bad)).norm(dim=1, keepdim=True).add(1 - bad)"
        ),
        "div in head produced",
    ),
    "overflow before the NaN": (
        MODEL.format("e = (h * (1 + 500 * bad)).exp(); return e / e.sum()"),
        "exp in head produced",
    ),
    "in place": (MODEL.format("return h.sqrt_() if bad else h"), "sqrt_ in head produced"),
    "row all masked": (
        MODEL.format("return h.masked_fill(torch.full((6, 4), bad), -torch.inf).softmax(1)"),
        "softmax in head produced",
    ),
    "deviation of one value": (MODEL.format("return h[: 2 - bad].std(0)"), "std in head produced"),
    "mean of nothing": (MODEL.format("return h[h > 99 * bad].mean()"), "mean in head produced"),
    "float16": (
        MODEL.format(
            "with torch.autocast('cpu', torch.float16): return (h * (1 + 999 * bad)) @ (h.T * 999)"
        ),
        "matmul in head produced",
    ),
    "backward of sqrt": (
        MODEL.format("return (h * h + (1 - bad)).sqrt()"),
        "the backward of sqrt in head produced",
    ),
    "backward through where": (
        MODEL.format("return torch.where(h > 0, h.pow(0.5), 0) if bad else h"),
        "the backward of pow in head produced",
    ),
    "backward of acos": (
        MODEL.format("return (h * 9).clamp(-1, 1).div(2 - bad).add(0 * h).acos()"),
        "the backward of acos in head produced",
    ),
    "backward of a custom function": (
        CUSTOM + MODEL.format("return Root.apply(h * h + (1 - bad))"),
        "the backward of Root in head produced",
    ),
    "custom function as the loss": (
        CUSTOM
        + "model = nn.Linear(4, 4)\n"
        + "train(model, lambda s: Root.apply(model(torch.randn(6, 4)).square() * (s != 1)).sum())",
        "the backward of Root produced",
    ),
    "backward under checkpointing": (
        CHECKPOINT
        + MODEL.format("return checkpoint(torch.sqrt, h * h + (1 - bad), use_reentrant=False)"),
        "the backward of sqrt in head produced",
    ),
    "backward under reentrant checkpointing": (
        CHECKPOINT
        + MODEL.format("return checkpoint(torch.sqrt, h * h + (1 - bad), use_reentrant=True)"),
        "SqrtBackward0 produced",
    ),
    "anomaly mode": (
        MODEL.format("return (h * h + (1 - bad)).sqrt()").replace(
            "train(model", "with torch.autograd.detect_anomaly(): train(model"
        ),
        "the backward of sqrt in head produced",
    ),
    "brought by an input": (
        MODEL.format("return h").replace(
            "(6, 4),", "(6, 4).abs().sub(step == 1 and 1 or 0).log(),"
        ),
        "the input x already held",
    ),
    "brought by a target": (
        "model = nn.Linear(4, 1)\ntarget = torch.tensor([[1.0], [torch.nan]])\n"
        "train(model, lambda step: F.mse_loss(model(torch.randn(2, 4)), target))",
        "the input target already held",
    ),
    "divergence": (
        "model = nn.Sequential(nn.Linear(4, 8), nn.Linear(8, 4))\n"
        "train(model, lambda step: model(torch.randn(6, 4) * 9).square().mean(), 99, lr=5)",
        "produced",
    ),
    "every target ignored": (
        "model = nn.Linear(4, 3)\n"
        "train(model, lambda s: F.cross_entropy(model(torch.ones(4)), torch.tensor(-100 * s)))",
        "cross_entropy produced",
    ),
    "refused by a later op": (
        MODEL.format("return torch.multinomial(h.log().softmax(1), 1) * h if bad else h"),
        "log in head produced",
    ),
    "refused by a distribution": (
        MODEL.format("return torch.distributions.Normal(h.sqrt() if bad else h, 1).rsample()"),
        "sqrt in head produced",
    ),
}


@pytest.mark.parametrize(("source", "said"), CASES.values(), ids=CASES)
def test_both_scripts_name_the_op(replay, source, said):
    found = replay(source)
    assert (found.record["verdict"], found.record["reason"]) == ("reproduced", None), found.reason
    assert found.record["minimal"]
    for script in ("repro.py", "minimal.py"):
        assert found.record["expected"][f"replay/{script}"]["type"] == "FloatingPointError"
        assert said in found.message(script)


def test_the_script_passes_once_its_op_is_fixed(replay, checker):
    found = replay(CASES["log of a negative"][0])
    script = found.path("repro.py")
    script.write_text(found.text("repro.py").replace("drop_out.log()", "drop_out.exp()"))
    assert checker.run(script).failure is None


def test_an_unrelated_error_is_not_put_down_to_an_earlier_nan(replay):
    found = replay("""
        model = nn.Linear(4, 2)
        model(torch.randn(3, 4)).log().sum().backward()
        model(torch.randn(3, 5))
    """)
    assert found.record["verdict"] == "reproduced", found.reason
    assert "mat1 and mat2" in found.message("repro.py")


@pytest.mark.parametrize(("value", "starts"), [("nan", 1), ("1", 0)])
def test_a_run_that_ends_with_nan_weights_starts_its_check_early(monkeypatch, value, starts):
    """Or the child's `import torch` would come out of the replay's time budget."""
    started = []
    monkeypatch.setattr("artifacts._replay.checker.prefetch", lambda: started.append(True))
    with artifacts.DebugArtifacts(graphs=False, always=True):
        model = torch.nn.Linear(2, 1)
        model(torch.full((1, 2), float(value))).sum().backward()
        torch.optim.SGD(model.parameters()).step()
    assert len(started) == starts
