"""A step that a library sends through DDP's `forward` is diagnosed as it is without DDP."""

import pytest
from support.diagnosed import causes, diagnose
from support.lone_rank import lone_rank  # noqa: F401

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("lone_rank")]

SCRIPT = """
import lightning
from lightning.pytorch.strategies import DDPStrategy

class Net(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 3)

    def forward(self, x):
        return self.head(x)

    def training_step(self, batch, batch_idx):
        x, y = batch
        loss = F.cross_entropy(self(x), y)
        self.log("first_term", loss, sync_dist=True)
        return loss + {penalty}

    def validation_step(self, batch, batch_idx):
        self.log("loss", self.training_step(batch, batch_idx))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

net, batches = Net(), [(torch.randn(2, {width}), torch.tensor([0, {label}]))]
quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False)
"""
TRAINER = """
strategy = DDPStrategy(find_unused_parameters=True) if {ddp} else "auto"
trainer = lightning.Trainer(accelerator="cpu", strategy=strategy, devices=1, max_epochs=1, **quiet)
trainer.%s(net, torch.utils.data.DataLoader(batches, batch_size=None))
"""
FABRIC = """
fabric = lightning.Fabric(accelerator="cpu", strategy="ddp" if {ddp} else "auto", devices=1)
fabric.launch()
model = fabric.setup(net)
fabric.backward(model.training_step(batches[0], 0))
"""
HEALTHY = {"width": 4, "label": 1, "penalty": 0}


@pytest.mark.parametrize(
    ("launch", "fault", "expected"),
    [
        (TRAINER % "fit", {"label": 3}, "target-out-of-range"),
        (TRAINER % "fit", {"penalty": "(self(x) * 0).sqrt().sum()"}, "nan-backward"),
        (TRAINER % "validate", {"width": 5}, "shape-mismatch"),
        (FABRIC, {"width": 5}, "shape-mismatch"),
    ],
    ids=["label", "nan", "validation", "fabric"],
)
def test_the_cause_is_the_same_with_and_without_ddp(launch, fault, expected):
    script = SCRIPT + launch
    alone, wrapped = (diagnose(script.format(ddp=ddp, **HEALTHY | fault)) for ddp in (0, 1))
    assert causes(wrapped)[0]["id"] == expected
    assert wrapped["findings"] == alone["findings"]
