"""The order of the step and the modes, where Lightning or Trainer runs the loop."""

import pytest
from support.loops import checked_loop

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def fit(*, interval="epoch", method="pass", options=""):
    pytest.importorskip("lightning")
    return checked_loop(f"""
        import lightning as L
        class Task(L.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = make(nn.BatchNorm1d(8), nn.Dropout(0.2))
            def training_step(self, batch):
                return F.cross_entropy(self.net(batch[0]), batch[1])
            def validation_step(self, batch):
                self.log("loss", F.cross_entropy(self.net(batch[0]), batch[1]))
            def configure_optimizers(self):
                optimizer = torch.optim.Adam(self.parameters())
                scheduler = StepLR(optimizer, 2)
                return [optimizer], [dict(scheduler=scheduler, interval="{interval}")]
            {method}
        loader = lambda rows: DataLoader(TensorDataset(X[rows], Y[rows]), batch_size=8)
        quiet = dict(logger=False, enable_checkpointing=False, enable_progress_bar=False)
        trainer = L.Trainer(max_epochs=4, accelerator="cpu", **quiet, {options})
        trainer.fit(Task(), loader(slice(64)), loader(slice(64, 96)))
    """)


@pytest.mark.parametrize("options", ["", "accumulate_grad_batches=2, gradient_clip_val=0.1"])
def test_lightning_is_quiet(options):
    fit(options=options).assert_quiet("stale_gradients", "schedule", "modes")


def test_an_interval_of_steps_is_traced_to_the_scheduler():
    fit(interval="step").assert_found("lr-collapse", '"interval"', origin="StepLR(")


@pytest.mark.parametrize(
    ("method", "finding", "origin"),
    [
        (
            "def on_before_backward(self, _): nn.utils.clip_grad_norm_(self.parameters(), 1)",
            "misplaced-clipping",
            "clip_grad_norm_",
        ),
        ("def on_validation_start(self): self.train()", "train-mode-in-evaluation", "self.log("),
        ("def optimizer_zero_grad(self, *_): pass", "stale-gradients", "trainer.fit"),
        (
            "def on_train_epoch_end(self): self.eval(); self.net(X).argmax(1)",
            "eval-mode-in-training",
            "self.eval()",
        ),
    ],
)
def test_a_hook_that_breaks_the_step_is_found(method, finding, origin):
    fit(method=method).assert_found(finding, origin=origin)


def train(scheduler):
    pytest.importorskip("accelerate")
    pytest.importorskip("transformers")
    return checked_loop(f"""
        import transformers as T
        sizes = dict(hidden_size=8, intermediate_size=8, num_attention_heads=1, vocab_size=9)
        net = T.BertForSequenceClassification(T.BertConfig(num_hidden_layers=1, **sizes)).eval()
        rows = [dict(input_ids=torch.randint(9, (5,)), labels=row % 2) for row in range(64)]
        opt = torch.optim.AdamW(net.parameters())
        scheduler = {scheduler}
        arguments = T.TrainingArguments(
            "out", per_device_train_batch_size=4, gradient_accumulation_steps=2, warmup_steps=4,
            num_train_epochs=4, eval_strategy="epoch", eval_on_start=True, save_strategy="no",
            use_cpu=True, disable_tqdm=True,
        )
        data = dict(train_dataset=rows, eval_dataset=rows[:16])
        T.Trainer(net, arguments, **data, optimizers=(opt, scheduler)).train()
    """)


def test_trainer_is_quiet():
    train("None").assert_quiet("stale_gradients", "clipping", "schedule", "modes")


def test_too_few_training_steps_are_found():
    run = train("T.get_linear_schedule_with_warmup(opt, 2, 8)")
    run.assert_found("lr-collapse", "num_training_steps=8", origin="get_linear_schedule")
