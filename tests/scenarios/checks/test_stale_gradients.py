"""Gradients that are used twice, or never."""

import pytest
from support.loops import checked_loop

TWO_MODELS = """
other = make()
other_opt = torch.optim.SGD(other.parameters(), lr=0.1)
"""
BY_HAND = """
w = torch.zeros(6, requires_grad=True)
for _ in range(6):
    (X @ w - Y).square().mean().backward()
    {}
"""

STALE = {
    "never": "for _ in range(4):\n loss_of(net).backward()\n opt.zero_grad\n opt.step()",
    "once an epoch": """
        for _ in range(2):
            opt.zero_grad()
            for _ in range(4):
                loss_of(net).backward()
                nn.utils.clip_grad_norm_(net.parameters(), 0.1)
                opt.step()
    """,
    "from the second epoch": """
        for step in range(11):
            if step < 6:
                opt.zero_grad()
            loss_of(net).backward()
            opt.step()
    """,
    "another optimizer's": TWO_MODELS
    + "for _ in range(4):\n other_opt.zero_grad()\n loss_of(net).backward()\n opt.step()",
    "in a closure": "for _ in range(4):\n opt.step(lambda: loss_of(net).backward())",
    "under accumulation": """
        for step in range(1, 10):
            loss_of(net).backward()
            if step % 3 == 0:
                opt.step()
    """,
    "by hand": BY_HAND.format("w.data -= 0.1 * w.grad"),
}


@pytest.mark.parametrize("form", STALE)
def test_gradients_that_stay_are_found(form):
    run = checked_loop(STALE[form], like_bare=form == "by hand")
    run.assert_found("stale-gradients", "not cleared", "zero_grad", origin=".backward()")


def test_only_the_parameters_that_are_not_cleared_are_named():
    run = checked_loop(
        "for _ in range(4):\n net[2].zero_grad()\n loss_of(net).backward()\n opt.step()"
    )
    run.assert_found(
        "stale-gradients", "2 parameters", "`0.weight` and `0.bias`", origin="backward"
    )


@pytest.mark.parametrize("clear", ["opt.zero_grad()", "net.zero_grad(set_to_none=False)"])
def test_clearing_just_before_the_step_is_found(clear):
    run = checked_loop(f"for _ in range(5):\n loss_of(net).backward()\n {clear}\n opt.step()")
    run.assert_found("discarded-gradients", "has none to apply", origin=clear)


def test_clearing_for_every_micro_batch_is_found():
    run = checked_loop("""
        for step in range(1, 16):
            net.zero_grad()
            loss_of(net).backward()
            if step % 3 == 0:
                opt.step()
    """)
    run.assert_found("discarded-gradients", "only the last of 3", origin="net.zero_grad()")


CORRECT = {
    "accumulation into zeros": """
        for step in range(1, 19):
            loss_of(net).backward()
            if step % 3 == 0:
                opt.step()
                opt.zero_grad(set_to_none=False)
    """,
    "zeroing through data": """
        for _ in range(6):
            loss_of(net).backward()
            opt.step()
            for p in net.parameters():
                p.grad.data.zero_()
    """,
    "a critic that the generator's loss reaches": """
        maker = nn.Linear(6, 6)
        maker_opt = torch.optim.SGD(maker.parameters(), lr=0.1)
        for _ in range(6):
            learn(net, opt)
            learn(lambda x: net(maker(x)), maker_opt)
    """,
    "an optimizer that accumulates": """
        class Patient(torch.optim.Optimizer):
            def step(self):
                if step % 3 == 2:
                    opt.step()
                    opt.zero_grad()
        patient = Patient(net.parameters(), {})
        for step in range(12):
            loss_of(net).backward()
            patient.step()
    """,
    "LBFGS": """
        opt = torch.optim.LBFGS(net.parameters(), max_iter=3)
        def closure():
            opt.zero_grad()
            loss = F.cross_entropy(net(X), Y)
            loss.backward()
            return loss
        for _ in range(5):
            opt.step(closure)
    """,
    "the seam of two loops": """
        learn(net, opt)
        for _ in range(6):
            loss_of(net).backward()
            opt.step()
            opt.zero_grad()
    """,
    "per-sample gradients": """
        for _ in range(6):
            total = [0] * 4
            for _ in range(3):
                opt.zero_grad()
                loss_of(net).backward()
                total = [t + p.grad for t, p in zip(total, net.parameters())]
            for t, p in zip(total, net.parameters()):
                p.grad.data = t
            opt.step()
    """,
    "an adversarial pass": """
        for _ in range(6):
            opt.zero_grad()
            loss_of(net).backward()
            learn(net, opt)
    """,
    "by hand": BY_HAND.format("w.data -= 0.1 * w.grad; w.grad.data.zero_()"),
}


@pytest.mark.parametrize("form", CORRECT)
def test_correct_loops_are_quiet(form):
    checked_loop(CORRECT[form]).assert_quiet("stale_gradients")
