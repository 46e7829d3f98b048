"""Inputs that are scaled differently in training and in evaluation."""

import pytest
from support.checked import checked

slow = pytest.mark.slow

LOOP = """\
MEAN, STD = torch.tensor([[40, 7, 120, 3, 20, 60], [9, 2, 30, 1, 5, 14]])
def table(n):
    return torch.randn(n, 6) * STD + MEAN
def standard(x):
    return (x - MEAN) / STD
def images(n):
    return (0.45 + 0.2 * torch.randn(n, 1, 6, 6)).clamp(0, 1)
def strokes(n):
    return torch.rand(n, 1, 6, 6) * (torch.rand(n, 1, 6, 6) < 0.25)
def mlp(width=6):
    return nn.Sequential(nn.Flatten(), nn.Linear(width, 8), nn.Tanh(), nn.Linear(8, 1))
def fit(model, batch, steps=6):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    for step in range(steps):
        optimizer.zero_grad()
        model(batch()).square().mean().backward()
        optimizer.step()
    return model
@torch.no_grad()
def score(model, x):
    return model.eval()(x).mean().item()
"""


def run(script, **options):
    return checked(LOOP + script, **options)


@pytest.mark.parametrize(
    ("width", "training", "evaluation", "fact"),
    [
        (36, "images(16) * 255", "images(40)", "times smaller"),
        (6, "standard(table(16))", "table(40)", "times larger"),
        (6, "table(16)", "standard(table(40))", "times smaller"),
        (36, "images(16) * 2 - 1", "images(40)", "another scale"),
        (36, "strokes(16)", "strokes(40) * 2 - 1", "in evaluation"),
        (36, "(strokes(16) - 0.125) / 0.26", "strokes(40)", "in evaluation"),
        (36, "(images(16) - 0.45) / 0.2", "images(40)", "another scale"),
        (6, "table(16)", "table(40) / torch.tensor([1, 1000, 1, 1, 1, 1])", "Feature 1"),
        (36, "images(16) * 255 - 115", "images(40) * 255", "another scale"),
        (6, "standard(table(16))", "table(40) / torch.tensor([50, 9, 200, 1, 9, 30])", "another"),
        (400, "0.1 * torch.randn(8, 400)", "3277 * torch.randn(12, 400)", "times larger"),
        (1, "torch.randn(16, 1)", "300 + 50 * torch.randn(40, 1)", "times larger"),
    ],
)
def test_another_scale_in_evaluation_is_found(width, training, evaluation, fact):
    result = run(f"score(fit(mlp({width}), lambda: {training}), {evaluation})\n")

    result.assert_found("input-scale", fact, "`input`", origin="model.eval()(x)")


@pytest.mark.parametrize(
    ("script", "origin"),
    [
        (
            """\
model = mlp()
score(model, table(40))
fit(model.train(), lambda: standard(table(16)))""",
            "model.eval()(x)",
        ),
        (
            """\
saved = fit(mlp(), lambda: standard(table(16))).state_dict()
fresh = mlp()
fresh.load_state_dict(saved)
score(fresh, table(40))""",
            "model.eval()(x)",
        ),
        (
            """\
model = fit(mlp(), lambda: standard(table(16)))
for _ in range(5):
    score(model, standard(table(40)))
with torch.inference_mode():
    served = [model(row[None]).item() for row in table(20)]""",
            "served =",
        ),
        (
            """\
class Pixels(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = mlp(36)
    def forward(self, batch):
        return self.net(batch["image"].float() / 255)
model = fit(Pixels(), lambda: {"image": (images(16) * 255).byte()})
score(model, {"image": images(40)})""",
            "model.eval()(x)",
        ),
        (
            """\
net = mlp()
fit(nn.Sequential(net), lambda: standard(table(16)))
score(net, table(40))""",
            "model.eval()(x)",
        ),
        (
            """\
model = fit(mlp(), lambda: table(16))
with torch.no_grad():
    torch.cat([model(x) for x in standard(table(100)).split(10)]).mean()""",
            "torch.cat(",
        ),
    ],
    ids=["before training", "fresh copy", "served later", "uint8", "wrapper", "collected"],
)
def test_it_is_found_however_the_evaluation_reaches_the_model(script, origin):
    run(script, like_bare=True).assert_found("input-scale", origin=origin)


@pytest.mark.parametrize(
    ("width", "training", "evaluation"),
    [
        (36, "images(16) + torch.randn(16, 1, 6, 6)", "images(40)"),
        (36, "strokes(16) + 0.8 * torch.randn(16, 1, 6, 6)", "strokes(40)"),
        (36, "images(16) * (torch.rand(16, 1, 6, 6) < 0.25)", "images(40)"),
        (36, "F.dropout(images(16), 0.7)", "images(40)"),
        (36, "images(16) * 10 ** (3 * torch.rand(16, 1, 1, 1))", "images(40) * 3"),
        (1, "torch.rand(16, 1)", "torch.linspace(-3, 4, 100)[:, None]"),
        (6, "torch.randn(16, 6)", "0.3 * torch.randn(40, 6)"),
        (6, "torch.randn(16, 6)", "1 + 1.5 * torch.randn(40, 6)"),
        (8, "torch.randn(16, 1) + 0.1 * torch.randn(16, 8)", "4 + 0.2 * torch.randn(40, 8)"),
        (6, "torch.eye(6)[torch.randint(6, (16,))]", "torch.rand(40, 6).softmax(1)"),
    ],
)
def test_augmentation_and_extrapolation_are_quiet(width, training, evaluation):
    result = run(f"score(fit(mlp({width}), lambda: {training}), {evaluation})\n")

    result.assert_quiet("input_scale")


@pytest.mark.parametrize(
    "script",
    [
        "score(fit(mlp(), lambda: table(16)), torch.ones(1, 6))",
        """\
model = mlp()
with torch.no_grad():
    print(model(torch.randn(32, 6)).shape, model(torch.zeros(32, 6)).sum())
fit(model, lambda: table(16))
with torch.no_grad():
    for _ in range(10):
        model(torch.rand(32, 6))""",
        """\
model = fit(mlp(), lambda: table(16))
x = torch.randn(32, 6)
for t in range(10):
    score(model, x)
    x = x + 0.3 * (table(32) - x)""",
        """\
model = nn.Sequential(nn.LayerNorm(6), mlp())
score(fit(model, lambda: table(16)), table(40) / 255)""",
        """\
class Peak(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = mlp()
    def forward(self, x):
        return self.net(x / x.abs().amax(1, keepdim=True))
score(fit(Peak(), lambda: table(16)), table(40) / 255)""",
        """\
reach = iter(1.5 ** torch.arange(20.0))
model = fit(mlp(), lambda: torch.randn(16, 6) * next(reach), steps=11)
score(model, 500 * torch.randn(40, 6))""",
        """\
fit(mlp(), lambda: standard(table(16)))
score(mlp(), table(40))""",
        """\
model = fit(mlp(), lambda: torch.randn(16, 6))
score(model, torch.randn(40, 6))
score(model, 2 + 3 * torch.randn(40, 6))""",
        """\
model = fit(mlp(), lambda: 3 * torch.randn(16, 6))
state = 0.01 * torch.randn(6)
for _ in range(20):
    score(model, state[None])
    state = 0.9 * state + 0.001 * torch.randn(6)""",
        """\
time = torch.arange(400.0)
windows = (time / 90 + torch.sin(time) - 1.1).unfold(0, 6, 1)
score(fit(mlp(), lambda: windows[torch.randint(200, (16,))]), windows[330:])""",
    ],
    ids=[
        *("one sample", "probes", "sampler", "layer norm", "own normalisation", "drift"),
        *("unrelated twin", "outliers", "rollout", "trend"),
    ],
)
def test_inputs_that_differ_on_purpose_are_quiet(script):
    run(script).assert_quiet()


@slow
def test_lightning_layers_that_are_called_directly_are_compared():
    pytest.importorskip("lightning")
    result = run("""\
import lightning as L
from torch.utils.data import DataLoader
class Task(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = mlp(36)
    def training_step(self, x):
        return self.net(x / 255).square().mean()
    def validation_step(self, x):
        self.log("loss", self.net(x).square().mean())
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)
loader = DataLoader(images(128) * 255, batch_size=16)
trainer = L.Trainer(max_epochs=1, logger=False, enable_checkpointing=False, accelerator="cpu")
trainer.fit(Task(), loader, loader)
""")

    result.assert_found("input-scale", "`net`", "times larger", origin="self.log(")
