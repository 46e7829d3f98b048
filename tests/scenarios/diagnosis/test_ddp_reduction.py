"""DDP's complaints about gradients, with the parameters by name and the line to edit."""

from pathlib import Path

import pytest
from support.diagnosed import assert_cause, causes, diagnose, text_of
from support.lone_rank import lone_rank  # noqa: F401

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("lone_rank")]

NET = """
from torch.utils.checkpoint import checkpoint

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.fixed = nn.Linear(4, 4).requires_grad_(False)
        self.stem = nn.Linear(4, 4)
        self.side = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4))

    def forward(self, x, step):
        h = self.stem(self.fixed(x))
        {forward}
        return h, extra

def loss_of(model, step):
    h, extra = model(torch.randn({rows}, 4), step)
    penalty = extra.mean()
    str(penalty.item())
    loss = {loss}
    return loss
"""
LOOP = """
model = nn.parallel.DistributedDataParallel(Net(), find_unused_parameters={finds})
{after}
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(5):
    loss_of(model, step).backward()
    optimizer.step()
    optimizer.zero_grad(set_to_none=False)
"""
LIGHTNING = """
import lightning

class Task(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net()

    def training_step(self, batch, batch_idx):
        return loss_of(self.net, batch_idx)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)

lightning.Trainer(
    accelerator="cpu", strategy="ddp", devices=1, logger=False, enable_checkpointing=False
).fit(Task(), torch.utils.data.DataLoader(range(4)))
"""
HEALTHY = {"forward": "extra = self.side(h)", "loss": "h.sum() + penalty"}
HEALTHY |= {"after": "", "rows": 2, "finds": False}
SOMETIMES = "extra = h\n        if step != 2:\n            extra = self.side(h)"


def run(driver=LOOP, **changes):
    return diagnose((NET + driver).format(**HEALTHY | changes))


def origin_line(bundle):
    lines = Path("train.py").read_text().splitlines()
    return lines[causes(bundle)[0]["origin"]["line"] - 1].strip()


@pytest.mark.parametrize(
    ("changes", "fact", "origin"),
    [
        ({"forward": "extra = h"}, "That step skipped `side`", "self.side = "),
        ({"forward": SOMETIMES}, "differs from step to step", "if step != 2:"),
        ({"forward": "extra, _ = h, self.side(h)"}, "does not reach the loss", "extra, _ ="),
        ({"forward": "extra = self.side(h).detach()"}, "`detach` on line", "extra = self.side"),
        ({"loss": "h.sum()"}, "leaves it out", "loss = h.sum()"),
        ({"loss": "h.sum() + penalty.item()"}, "leaves it out", "loss = h.sum()"),
        ({"after": "model.module.side.requires_grad_(False)"}, "frozen since", "model.module"),
    ],
    ids=["never called", "some steps", "dropped", "detached", "left out", "item", "frozen late"],
)
def test_an_unused_module_is_named_with_the_line_to_edit(changes, fact, origin):
    bundle = run(**changes)
    assert_cause(bundle, "unused-parameters", "side", "4 parameters", "`side.1.bias`", fact)
    assert origin_line(bundle).startswith(origin)
    assert len(bundle["findings"]) == 1


def test_without_the_pass_of_that_backward_only_the_source_is_cited():
    bundle = run(forward=SOMETIMES, rows=300_000)
    assert_cause(bundle, "unused-parameters", "side", "only under the condition")
    assert "skipped" not in text_of(causes(bundle)[0])


def test_lightnings_rewording_has_lost_the_indices_but_the_names_are_found():
    bundle = run(LIGHTNING, loss="h.sum()")
    assert "indices" not in bundle["failure"]["message"]
    assert_cause(bundle, "unused-parameters", "net.side", "`net.side.0.weight`", "leaves it out")
    assert origin_line(bundle) == "loss = h.sum()"


def test_an_unused_module_that_ddp_was_told_of_gets_no_warning():
    bundle = run(LOOP + "1 / 0", forward="extra = h", finds=True)
    assert "no-gradient" not in [finding["id"] for finding in bundle["findings"]]


def test_a_layer_in_two_reentrant_checkpoints_is_ready_twice():
    twice = "for _ in range(2): extra = h = checkpoint(self.side, h, use_reentrant=True)"
    bundle = run(forward=twice)
    assert_cause(bundle, "ready-twice", "side.1", "use_reentrant=False")
    assert origin_line(bundle) == twice


def test_another_error_under_ddp_blames_no_parameter():
    bundle = run(forward="extra = self.side(h[:, :3] if step else h)")
    assert [finding["id"] for finding in bundle["findings"]] == ["shape-mismatch"]
