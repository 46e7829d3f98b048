"""The fx and TorchScript graphs of steps that fail, in models that no tracer reads."""

import pytest
import torch
import torch.nn.functional as F
from support import TIME_BUDGET
from support.scenes import scene_of
from torch import nn

import artifacts
from artifacts._playback.playbacks import tape_of_call
from artifacts._sections.graphs import tracers
from artifacts._sections.graphs.from_tape import graph_from
from artifacts._torch.modules import module_names
from artifacts._values.redaction.redactor import Redactor

pytestmark = pytest.mark.filterwarnings("ignore")
MARK = "    # <- failed"
X = torch.linspace(1, 2, 12).view(3, 4)


class Net(nn.Module):
    """Neither symbolic tracing nor scripting can read it."""

    def __init__(self, middle=lambda h: h):
        super().__init__()
        self.first, self.norm = nn.Linear(4, 6), nn.BatchNorm1d(6)
        self.blocks = nn.ModuleList([nn.Linear(6, 2)])
        self.middle = middle

    def forward(self, x, **_):
        h = self.norm(self.first(x))
        return self.blocks[0](self.middle(h) if x.sum() != 0 else h)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(context, x, scale):
        context.save_for_backward(x)
        return x**3 * scale

    @staticmethod
    def backward(context, gradient):
        return gradient * context.saved_tensors[0].cos(), None


def catches(h):
    try:
        return h.view(5, 7)
    except RuntimeError:
        return h.neg()


def writes(h):
    h = h.clone()
    h[:, 0] = 0.5
    h.T[1].mul_(2)
    top, _ = h.max(0)
    with torch.no_grad():
        shift = h.mean()
    return 1 - torch.einsum("ab,b->ab", h, top) + shift


def in_autocast(h):
    with torch.autocast("cpu"):
        h = h @ torch.eye(6)
    return h.float() @ torch.eye(6)


MIDDLES = {
    "writes": writes,
    "autocast": in_autocast,
    "caught": catches,
    "values": lambda h: h / h.max().item() + torch.tensor(h[0].tolist())[: h.argmax() * 0 + 6],
    "vmap": lambda h: torch.vmap(lambda row: row.sin() * row.sum())(h),
    "checkpoint": lambda h: torch.utils.checkpoint.checkpoint(torch.sin, h, use_reentrant=True),
}


def graph_of(model, *args):
    tape = tape_of_call(model, args, {}, module_names({"model": model}), True, TIME_BUDGET)
    graph = graph_from(tape, Redactor())
    assert isinstance(graph.module, torch.fx.GraphModule)
    graph.module.graph.lint()
    return graph


@pytest.mark.parametrize("middle", MIDDLES)
def test_the_graph_module_gives_the_model_s_output_and_gradients(middle):
    model = Net(MIDDLES[middle])
    graph = graph_of(model, X)
    found, expected = graph.module(*graph.inputs)[-1], model(X)
    assert torch.equal(found, expected)
    (found * X[:, :2]).sum().backward()
    (expected * X[:, :2]).sum().backward()
    assert torch.equal(graph.module.first.weight.grad, model.first.weight.grad)


def test_the_graph_module_of_a_failure_raises_the_same_error():
    graph = graph_of(Net(lambda h: h[:, :5]), X)
    with pytest.raises(RuntimeError, match=r"cannot be multiplied \(3x5 and 6x2\)"):
        graph.module(*graph.inputs)


def test_weights_under_names_that_a_graph_module_cannot_have_become_its_arguments():
    model = nn.Sequential()
    for name in ("graph", "lambda", 'a "b"'):
        model.add_module(name, nn.Linear(4, 4))
    graph = graph_of(model, X)
    assert torch.equal(graph.module(*graph.inputs)[0], model(X))


@pytest.fixture
def fail(monkeypatch):
    """Trains until a step fails, and gives the text of each of the bundle's graphs."""
    monkeypatch.setattr(tracers.Tracers, "_load_export", lambda self: "it takes seconds to load")

    def fail(model, loss_of, example_inputs=None):
        optimizer = torch.optim.SGD(model.parameters(), lr=1e-9)
        with artifacts.DebugArtifacts("out", replay=False, time_budget=TIME_BUDGET) as debug:
            debug.add_model(model, example_inputs=example_inputs)
            try:
                for step in range(3):
                    loss = loss_of(step)
                    assert loss.detach().isfinite()
                    loss.backward()
                    optimizer.step()
            except Exception:
                path = debug.export().path
        files = path.glob("*.model-*.graph.txt")
        return {file.name.split(".")[1][6:]: file.read_text("utf-8") for file in files}

    return fail


def marked(text):
    (line,) = (line for line in text.splitlines() if line.endswith(MARK))
    return line


def test_a_failure_in_the_first_step_gives_the_part_that_ran(fail):
    model = Net(lambda h: h[:, :5])
    graphs = fail(model, lambda step: model(X).sum())
    fx, script = graphs["fx"], graphs["torchscript"]
    assert "built from the ops of the pass that failed, in step 0" in fx
    assert 'norm_out: "float32[3, 6]" = torch.nn.functional.batch_norm(first_out' in fx
    assert "# blocks.0 (Linear), " in fx
    assert "linear(index, blocks_0_weight, blocks_0_bias)" in marked(fx)
    compile(fx.partition("\ngraph():")[0], "fx", "exec")
    assert "# Inputs: x float32[3, 4].\n" in script and "the part that ran" in script
    assert "%norm_out : Float(3, 6, device=cpu) = aten::batch_norm(%first_out" in script
    assert marked(script) == f"# linear(%index, %blocks_0_weight, %blocks_0_bias){MARK}"


def test_a_later_failure_is_traced_on_the_inputs_of_the_pass_before(fail):
    model = Net()
    graphs = fail(model, lambda step: model(X if step < 2 else X[:, :3]).sum())
    script = graphs["torchscript"]
    assert "the pass before the one that failed, in step 1.\n# Inputs: x float32[3, 4]." in script
    assert "# Inputs there: x float32[3, 3]." in script
    assert "%first_out" in marked(script) and "%blocks_0_out" in script
    assert "blocks" not in graphs["fx"]


def test_given_example_inputs_are_traced_first(fail):
    model = Net()
    script = fail(model, lambda step: model(X[:, :3]).sum(), torch.ones(7, 4))["torchscript"]
    assert "on the given example inputs.\n# Inputs: x float32[7, 4]." in script
    assert "%first_out" in marked(script) and "%blocks_0_out" in script


def test_a_model_without_a_forward_has_the_graphs_of_the_children_that_were_called(fail):
    model = nn.ModuleDict({name: nn.Linear(4, 4) for name in ("encode", "spare", "decode")})
    graphs = fail(model, lambda step: F.mse_loss(model.decode(model.encode(X)), X.T))
    for text in (graphs["fx"], graphs["torchscript"]):
        assert "# encode (Linear)" in text and "# decode (Linear)" in text
        assert "spare" not in text and "mse_loss(" in marked(text)


def raises(h):
    raise ValueError("no good")


@pytest.mark.parametrize(
    ("middle", "culprit", "remark"),
    [
        (raises, "# Python code raised ValueError: no good", 'raise ValueError("no good")'),
        (lambda h: (h - 9).log(), "log", "# makes the NaN"),
        (
            lambda h: (h * 0).sqrt(),
            "# its backward makes the NaN",
            "# its backward makes the Inf",
        ),
        (lambda h: h.exp().add_(1), "backward(", "# overwrites a tensor that backward needs"),
    ],
)
def test_each_kind_of_failure_is_marked_once(fail, middle, culprit, remark):
    model = Net(middle)
    graphs = fail(model, lambda step: model(X).sum())
    for text in (graphs["fx"], graphs["torchscript"]):
        assert culprit in marked(text) and remark in text


def test_a_custom_function_has_its_own_backward_in_the_graph(fail, monkeypatch):
    def run_too(graph, scene):
        graph.module(*graph.inputs)
        return fx_text(graph, scene) + str(
            graph.module.blocks.get_submodule("0").bias.grad.tolist()
        )

    fx_text = tracers.fx_text
    monkeypatch.setattr(tracers, "fx_text", run_too)
    # Only a doubtful backward is played back.
    model = Net(lambda h: (h * 0).sqrt())
    expected = 3 * model.blocks[0].bias.detach().cos()
    fx = fail(model, lambda step: Cube.apply(model(X), 0.5).sum())["fx"]
    assert "def Cube_backward(" in fx and ".cos()" in fx
    assert fx.endswith(str(expected.tolist()))


def test_an_error_that_only_the_playback_has_is_not_passed_off_as_the_run_s(fail):
    calls = []
    model = Net(lambda h: h[:, :5] if calls else h)

    def loss_of(step):
        output = model(X)
        calls.append(step)
        return output.view(7)

    assert "The playback raised an error that the run did not" in fail(model, loss_of)["fx"]


def test_no_value_of_a_tensor_gets_into_a_graph(fail):
    x, table = torch.full((3, 4), 7777.25), torch.tensor(4242.0, dtype=torch.float64)

    def middle(h):
        top = x.max().item()
        h = h.clamp(max=top * 2) / top + table + torch.tensor(x[0, :1].tolist())
        return (h + torch.as_tensor(x.numpy()).sum() + torch.full((6,), int(top)))[:, :5] * 0.125

    model = Net(middle)
    graphs = fail(model, lambda step: model(x).sum())
    for kind in ("ops", "fx", "torchscript"):
        assert not any(digits in graphs[kind] for digits in ("7777", "15554", "4242"))
        assert "0.125" in graphs[kind]


def test_the_trace_leaves_the_tape_s_tensors_as_they_were():
    model = Net(lambda h: h + model.first.bias.data.add_(1))
    graph = graph_of(model, X)
    before = {value: value.tensor.clone() for value in graph.tape.values if value.maker is None}
    scene = scene_of(model)
    assert "aten::add_" in tracers.Tracers(scene)._trace(graph.tape, graph.tape)
    assert all(torch.equal(value.tensor, tensor) for value, tensor in before.items())
