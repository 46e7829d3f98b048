"""Schedulers that are stepped too often, or not enough."""

import pytest
from support.loops import checked_loop

STEP = "scheduler.step()"


def train(scheduler, *, batch="pass", epoch="pass", epochs=5, **options):
    script = f"""
        loader = DataLoader(TensorDataset(X, Y), batch_size=12)
        net = nn.Linear(6, 2)
        opt = torch.optim.SGD(net.parameters(), lr=0.1)
        scheduler = {scheduler}
        for epoch in range({epochs}):
            for x, y in loader:
                opt.zero_grad()
                F.cross_entropy(net(x), y).backward()
                opt.step()
                {batch}
            {epoch}
    """
    return checked_loop(script, **options)


@pytest.mark.parametrize(
    ("scheduler", "fact"),
    [
        ("StepLR(opt, 2, 0.1)", "StepLR(step_size=2, gamma=0.1)"),
        ("MultiStepLR(opt, [2, 4])", "from 0.1 to 0.001 within 4 optimizer steps"),
        ("ExponentialLR(opt, 0.5)", "every batch"),
        ("CosineAnnealingLR(opt, T_max=5)", "up and down"),
        ("LambdaLR(opt, lambda step: max(0, 1 - step / 20))", "from 0.1 to 0 within 20"),
    ],
)
def test_a_schedule_in_epochs_that_is_stepped_per_batch_is_found(scheduler, fact):
    train(scheduler, batch=STEP).assert_found("lr-collapse", fact, origin=STEP)


def test_a_plateau_scheduler_that_is_stepped_per_batch_is_found():
    run = train("ReduceLROnPlateau(opt, patience=1)", batch="scheduler.step(1.0)", like_bare=True)
    run.assert_found("lr-collapse", "patience=1", origin="scheduler.step")


def test_a_step_per_micro_batch_is_found():
    run = train("PolynomialLR(opt, 40)", batch=f"for _ in range(4): {STEP}")
    run.assert_found("lr-collapse", "4 times per optimizer step", origin=STEP)


@pytest.mark.parametrize("factor", ["0.5", "0.01 if next(scheduler) % 3 == 0 else 1"])
def test_a_decay_by_hand_is_found(factor):
    run = train("iter(range(99))", batch=f"opt.param_groups[0]['lr'] *= {factor}")
    run.assert_found("lr-collapse", "The script lowered it", origin=None)


@pytest.mark.filterwarnings("ignore:The epoch parameter")
def test_a_position_in_epochs_may_be_given_at_every_batch():
    train("CosineAnnealingLR(opt, 5)", batch="scheduler.step(epoch + 0.5)").assert_quiet("schedule")


@pytest.mark.parametrize(
    ("scheduler", "fact"),
    [
        ("LambdaLR(opt, lambda step: min(1, step / 10))", "stayed at 0, the start of a warm-up"),
        ("OneCycleLR(opt, 0.5, total_steps=40)", "warm-up to 0.5"),
        ("StepLR(opt, 2)", "stayed at 0.1"),
    ],
)
def test_a_scheduler_that_is_never_stepped_is_found(scheduler, fact):
    run = train(scheduler)
    run.assert_found("scheduler-not-stepped", "never stepped", fact, origin=scheduler)


@pytest.mark.parametrize(
    "scheduler", ["OneCycleLR(opt, 0.5, total_steps=40)", "LambdaLR(opt, lambda step: step / 30)"]
)
def test_a_schedule_in_steps_that_is_stepped_per_epoch_is_found(scheduler):
    run = train(scheduler, epoch=STEP)
    run.assert_found("scheduler-not-stepped", "once in 8 optimizer steps", origin=STEP)


@pytest.mark.filterwarnings("ignore:Detected call of")
def test_a_scheduler_of_another_optimizer_is_found():
    run = train("StepLR(torch.optim.SGD(net.parameters(), lr=0.1), 1)", epoch=STEP)
    run.assert_found("scheduler-not-stepped", "is not being stepped", origin="StepLR(")


@pytest.mark.parametrize(
    "scheduler",
    [
        "LambdaLR(opt, lambda step: min(step / 8, (40 - step) / 32))",
        "OneCycleLR(opt, 0.5, total_steps=40)",
        "CosineAnnealingWarmRestarts(opt, 5)",
        "SequentialLR(opt, [LinearLR(opt, 0.01), CosineAnnealingLR(opt, 35)], [5])",
    ],
)
def test_a_schedule_in_steps_is_quiet(scheduler):
    train(scheduler, batch=STEP).assert_quiet("schedule")


@pytest.mark.parametrize(
    "scheduler", ["StepLR(opt, 1)", "CosineAnnealingLR(opt, 5)", "LambdaLR(opt, lambda e: e / 3)"]
)
def test_a_schedule_in_epochs_is_quiet(scheduler):
    train(scheduler, epoch=STEP).assert_quiet("schedule")


def test_a_run_shorter_than_an_epoch_is_quiet():
    run = checked_loop("""
        scheduler = LinearLR(opt, 0.1)
        for step, _ in zip(range(25), DataLoader(X)):
            learn(net, opt)
    """)
    run.assert_quiet("schedule")


def test_full_batch_training_has_an_epoch_in_every_step():
    run = checked_loop("""
        scheduler = StepLR(opt, 3)
        for epoch in range(30):
            opt.zero_grad()
            F.cross_entropy(net(X), Y).backward()
            opt.step()
            scheduler.step()
    """)
    run.assert_quiet("schedule")


def test_a_range_test_is_no_peak_of_the_schedule_after_it():
    run = checked_loop("""
        for gamma, steps, rate in [(2, 4, 0.1), (0.99, 30, 0.001)]:
            opt.param_groups[0]["lr"] = rate
            scheduler = ExponentialLR(opt, gamma)
            for _ in range(steps):
                learn(net, opt)
                scheduler.step()
    """)
    run.assert_quiet("schedule")
