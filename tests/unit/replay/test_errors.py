"""Errors of many kinds come back from repro.py and from minimal.py."""

import pytest
import torch

MODEL = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)

    def forward(self, x):
        h = self.fc(x)
{}

model = Net()
train(model, lambda step: model(torch.randn(6, 4)).sum())
"""
FORWARDS = {
    "view of a transpose": "return h.t().view(-1)",
    "write through a view": "h[:, 0].fill_(9); return h.new_zeros(3)[h[:, 0].long()]",
    "assignment": "h[1:, ..., None][0] = torch.ones(5); return h",
    "list as an index": "return h[list(range(20))]",
    "mask of the wrong size": "return h[(x > 0)[:3]]",
    "operators": "return (2 / (1 - h) ** 2 % 3) @ -(-2) ** x",
    "tuple of results": "values, at = h.max(1); a, b = values.chunk(2); return a + at",
    "einsum": "return torch.einsum('ij,jk->ik', h, x)",
    "concatenation": "return torch.cat([h, x[:, :3]])",
    "linear algebra": "return torch.linalg.inv(h)",
    "truth of many values": "return h if h > 0 else -h",
    "item of many values": "return h * h.item()",
    "numpy with gradients": "return h.numpy()",
    "write to a leaf": "self.fc.weight += 1; return h",
    "flag set midway": "x.requires_grad = True; x.add_(1); return h",
    "no gradient": "return h.detach()",
    "gradients off": "return torch.no_grad()(lambda: h * 2)()",
    "overwritten result": "s = h.sigmoid(); s[:, 0] = 0; return s",
    "overwritten after its last use": "y = h * h; h.view(-1).zero_(); return y",
    "error in backward": "return h.abs().igamma(x.abs())",
    "inference tensor": "return self.fc(torch.inference_mode()(lambda: x * 2)())",
    "attention": "return F.scaled_dot_product_attention(h[None], x[None, :, :3], x[None])",
    "target out of range": "return F.binary_cross_entropy(h.sigmoid(), x.abs() + 1)",
    "one-hot": "return F.one_hot(torch.tensor([1, 7, 2]), 4) * h.sum()",
    "sparse": "return torch.sparse.mm(torch.eye(3).to_sparse(), h)",
    "gradient of nothing": "return torch.autograd.grad(h.sum(), x.clone().requires_grad_())[0]",
}
SCRIPTS = {
    "lstm input size": """
        model = nn.LSTM(5, 7, num_layers=2, batch_first=True)
        train(model, lambda step: model(torch.randn(2, 3, 5 + step))[0].sum())
    """,
    "lstm hidden size": """
        model = nn.LSTM(5, 7, bidirectional=True)
        state = (torch.zeros(2, 4, 7), torch.zeros(2, 4, 7))
        train(model, lambda step: model(torch.randn(3, 4 - step, 5), state)[0].sum())
    """,
    "gru dtype": """
        model = nn.GRU(5, 7)
        model(torch.randn(3, 4, 5).double())
    """,
    "after a packed lstm": """
        from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
        model = nn.ModuleList([nn.LSTM(5, 7, 2, dropout=0.5), nn.Linear(14, 2)])
        packed = pack_padded_sequence(torch.randn(6, 3, 5), [2, 6, 4], enforce_sorted=False)
        model[1](pad_packed_sequence(model[0](packed)[0])[0])
    """,
    "batch norm dimensions": """
        model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm2d(8, affine=False))
        model(torch.randn(6, 4))
    """,
    "batch norm of one row": """
        model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8))
        train(model, lambda step: model(torch.randn(3 - step, 4)).sum())
    """,
    "attention mask": """
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        model = nn.TransformerEncoder(layer, 2)
        train(model, lambda step: model(torch.randn(2, 5 + step, 8), torch.zeros(5, 5)).sum())
    """,
    "backward from many values": """
        model = nn.Linear(4, 2)
        F.mse_loss(model(torch.randn(3, 4)), torch.randn(3, 2), reduction="none").backward()
    """,
    "state kept with its graph": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.cell, self.state = nn.GRUCell(3, 3), None

            def forward(self, x):
                self.state = self.cell(x, self.state)
                return self.state

        model = Net()
        train(model, lambda step: model(torch.randn(2, 3)).sum())
    """,
    "update between two backwards": """
        generator = nn.Linear(2, 4)
        critic = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 1))
        optimizer = torch.optim.Adam(critic.parameters())
        score = critic(generator(torch.randn(3, 2)))
        score.mean().backward(retain_graph=True)
        optimizer.step()
        score.square().mean().backward()
    """,
    "update before backward": """
        model = nn.Sequential(nn.Conv1d(2, 2, 1), nn.Conv1d(2, 2, 1))
        optimizer = torch.optim.AdamW(model.parameters())
        for step in range(3):
            loss = model(torch.randn(3, 2, 5)).sum()
            optimizer.step()
            loss.backward()
    """,
    "state and graph both retained": """
        model = nn.RNNCell(3, 3)
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        state = torch.ones(2, 3).requires_grad_()
        for step in range(3):
            state = model(torch.randn(2, 3), state)
            state.sum().backward(retain_graph=True)
            optimizer.step()
    """,
    "two backwards": """
        model = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        out = model(torch.randn(3, 4))
        out.sum().backward()
        out.mean().backward()
    """,
    "input that is not contiguous": """
        class Net(nn.Linear):
            def forward(self, x):
                return super().forward(x.view(-1, 12))

        Net(12, 2)(torch.randn(2, 4, 3).permute(0, 2, 1))
    """,
    "sparse and complex buffers": """
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = nn.Parameter(torch.randn(3, 3, dtype=torch.cfloat))
                self.register_buffer("graph", torch.eye(3).to_sparse())

            def forward(self, x):
                return (self.graph @ x) @ self.weight

        Net()(torch.randn(3, 3))
    """,
    "checkpointed block": """
        from torch.utils.checkpoint import checkpoint

        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.a, self.b = nn.Linear(4, 5), nn.Linear(4, 2)

            def forward(self, x):
                h = checkpoint(self.a, x, use_reentrant=True)
                return checkpoint(self.b, h, use_reentrant=False)

        Net()(torch.randn(3, 4, requires_grad=True))
    """,
    "backward of a custom function": """
        class Twice(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x, factor):
                ctx.save_for_backward(x)
                return x * factor

            @staticmethod
            def backward(ctx, grad):
                return grad @ ctx.saved_tensors[0], None

        twice = Twice.apply

        class Net(nn.Linear):
            def forward(self, x):
                return twice(super().forward(x), 2).relu()

        model = Net(4, 2)
        model(torch.randn(3, 4)).sum().backward()
    """,
    "compiled": """
        model = torch.compile(nn.Sequential(nn.Linear(4, 3), nn.Linear(4, 2)), backend="eager")
        model(torch.randn(5, 4))
    """,
    "branch on data under fullgraph": """
        class Net(nn.Linear):
            def forward(self, x):
                h = super().forward(x)
                return h if h.mean() > 0 else -h

        torch.compile(Net(4, 2), backend="eager", fullgraph=True)(torch.randn(5, 4))
    """,
    "branch in a compiled function": """
        model = nn.Linear(4, 2)

        @torch.compile(backend="eager", fullgraph=True)
        def clipped(x):
            loss = model(x).square().mean()
            return loss / 2 if loss > 0.1 else loss

        train(model, lambda step: clipped(torch.randn(3, 4)))
    """,
    "branch in a compiled loss": """
        model = nn.Linear(4, 2)
        loss = torch.compile(lambda y: y.sum() if y.isnan().any() else y.mean(), fullgraph=True)
        train(model, lambda step: loss(model(torch.randn(3, 4))))
    """,
    "branch on an item under fullgraph": """
        class Net(nn.Linear):
            def forward(self, x):
                h = super().forward(x)
                return h / 2 if h.abs().max().item() > 5 else h

        torch.compile(Net(4, 2), backend="eager", fullgraph=True)(torch.randn(5, 4))
    """,
    "print under fullgraph": """
        class Net(nn.Linear):
            def forward(self, x):
                h = super().forward(x).relu()
                print(h.shape)
                return h

        torch.compile(Net(4, 2), backend="eager", fullgraph=True)(torch.randn(5, 4))
    """,
    "torchscript": """
        model = torch.jit.script(nn.Sequential(nn.Linear(4, 3), nn.ReLU(), nn.Linear(4, 2)))
        model(torch.randn(5, 4))
    """,
}
CASES = {name: MODEL.format(f"        {line}") for name, line in FORWARDS.items()} | SCRIPTS


NOT_ON_THIS_TORCH = {}
if torch.__version__ < "2.7":
    NOT_ON_THIS_TORCH = {
        "checkpointed block": "torch leaves its hooks on after the error, which breaks later tests",
        "compiled": "Dynamo's message is not reproduced",
        "print under fullgraph": "Dynamo's message does not name the print",
    }
if torch.__version__ >= "2.14":
    NOT_ON_THIS_TORCH = {"backward of a custom function": "an `apply` bound early is not seen"}


@pytest.mark.parametrize("case", CASES)
def test_both_scripts_raise_the_error(replay, case):
    if case in NOT_ON_THIS_TORCH:
        pytest.skip(NOT_ON_THIS_TORCH[case])
    found = replay(CASES[case])
    assert (found.record["verdict"], found.record["reason"]) == ("reproduced", None), found.reason
    assert found.message("repro.py").startswith(str(found.error).splitlines()[0])
    assert found.record["minimal"]
    assert len(found.text("minimal.py").splitlines()) <= 60
    assert "raise " not in found.text("repro.py") + found.text("minimal.py")


@pytest.mark.parametrize("line", ["raise ValueError('size')", "torch._assert(len(h) < 2, 'size')"])
def test_an_error_of_the_users_own_is_not_imitated(replay, line):
    found = replay(MODEL.format(f"        {line}"))
    assert found.record["verdict"] == "unavailable", found.reason
    assert "not from a call to torch" in found.record["reason"]
    assert not found.path("repro.py").exists()
    assert not found.path("minimal.py").exists()


def test_a_failure_outside_the_step_is_unavailable(replay):
    found = replay(MODEL.format("        return h") + "{}['missing']")
    assert found.record["verdict"] == "unavailable", found.reason
    assert "outside" in found.record["reason"]


def test_an_error_that_a_handler_wrapped_is_different_and_says_so(replay):
    found = replay("""
        try:
            nn.Linear(4, 2)(torch.randn(3, 5))
        except RuntimeError as error:
            raise KeyError("batch 7") from error
    """)
    assert found.record["verdict"] == "different", found.reason
    assert "error behind the run's: RuntimeError: mat1 and mat2" in found.record["reason"]
    assert found.path("repro.py").exists()


def test_a_script_that_does_not_fail_is_removed(replay):
    found = replay("""
        class Net(nn.Linear):
            def forward(self, x):
                h = super().forward(x)
                h.register_hook(lambda grad: grad @ grad)
                return h

        model = Net(4, 2)
        model(torch.randn(3, 4)).sum().backward()
    """)
    assert found.record["verdict"] == "different", found.reason
    assert not found.path("repro.py").exists()


def test_out_of_time_the_verdict_is_unavailable(replay, edit_scene):
    edit_scene(lambda scene: vars(scene.options).update(time_budget=0))
    found = replay("nn.Linear(4, 2)(torch.randn(3, 5))")
    assert found.record["verdict"] == "unavailable", found.reason
    assert "time budget" in found.record["reason"]
    assert not found.path("repro.py").exists()
