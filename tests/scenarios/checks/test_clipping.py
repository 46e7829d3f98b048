"""Clipping in the wrong place of the step."""

import pytest
from support.loops import checked_loop
from torch.nn.utils import clip_grad_norm_

CLEAR, BACKWARD, STEP = "opt.zero_grad()", "loss.backward()", "opt.step()"
FORWARD = "loss = loss_of(net)"
BY_NORM = "nn.utils.clip_grad_norm_(net.parameters(), 0.01)"
BY_VALUE = "nn.utils.clip_grad_value_(net.parameters(), 0.01)"
BY_HAND = "for p in net.parameters(): p.grad.data.clamp_(-0.01, 0.01)"
SCALED = (CLEAR, FORWARD, "scaler.scale(loss).backward()")
SCALED_STEP = "scaler.step(opt); scaler.update()"
SCALER = "scaler = torch.amp.GradScaler('cpu')"


def loop(*lines, before="", **options):
    return checked_loop("\n ".join([f"{before}\nfor step in range(6):", *lines]), **options)


@pytest.mark.parametrize(
    ("order", "clip", "fact"),
    [
        ((CLEAR, FORWARD, BACKWARD, STEP, None), BY_NORM, "after the step"),
        ((CLEAR, FORWARD, BACKWARD, STEP, None), BY_VALUE, "after the step"),
        ((FORWARD, BACKWARD, STEP, CLEAR, None), BY_NORM, "after the step"),
        ((CLEAR, FORWARD, None, BACKWARD, STEP), BY_NORM, "before `backward()`"),
    ],
)
def test_clipping_outside_backward_and_step_is_found(order, fact, clip):
    run = loop(*(line or clip for line in order))
    run.assert_found("misplaced-clipping", fact, "unclipped", "limit of 0.01", origin=clip)


def test_a_function_imported_before_the_checks_began_is_heard(monkeypatch):
    monkeypatch.setattr("torch.early_clip", clip_grad_norm_, raising=False)
    run = loop(CLEAR, FORWARD, BACKWARD, STEP, "torch.early_clip(net.parameters(), 1)")
    run.assert_found("misplaced-clipping", origin="early_clip")


@pytest.mark.filterwarnings("ignore:.*empty generator")
def test_an_exhausted_generator_is_found():
    clip = BY_NORM.replace("net.parameters()", "weights")
    run = loop(CLEAR, FORWARD, BACKWARD, clip, STEP, before="weights = net.parameters()")
    run.assert_found("misplaced-clipping", "exhausted", origin=clip)


@pytest.mark.parametrize("fused", [False, True])
def test_clipping_scaled_gradients_is_found(fused):
    before = f"{SCALER}; opt = torch.optim.Adam(net.parameters(), fused={fused})"
    run = loop(*SCALED, BY_NORM, SCALED_STEP, before=before, like_bare=True)
    run.assert_found("misplaced-clipping", "65536", "unscale_", origin=BY_NORM)


def test_a_clamp_by_hand_after_the_step_is_found():
    run = loop(CLEAR, FORWARD, BACKWARD, STEP, BY_HAND)
    run.assert_found("misplaced-clipping", "0.01 at `zero_grad()`", origin=STEP)


CORRECT = {
    "in its place": (CLEAR, FORWARD, BACKWARD, BY_VALUE, STEP),
    "by hand": (CLEAR, FORWARD, BACKWARD, BY_HAND, STEP),
    "to measure": (CLEAR, FORWARD, BACKWARD, STEP, BY_NORM.replace("0.01", "float('inf')")),
    "again for a log": (CLEAR, FORWARD, BACKWARD, BY_NORM, STEP, BY_NORM),
    "each micro-batch": (CLEAR, f"for _ in range(2): {FORWARD}; {BACKWARD}; {BY_NORM}", STEP),
    "weights": (CLEAR, FORWARD, BACKWARD, STEP, BY_HAND.replace(".grad", "")),
    "a frozen part": (
        "net[0].requires_grad_(False)",
        *(CLEAR, FORWARD, BACKWARD, BY_NORM.replace("net.", "net[0]."), STEP),
    ),
    "unscaled": (*SCALED, "scaler.unscale_(opt)", BY_NORM, SCALED_STEP),
    "a scaled limit": (*SCALED, BY_NORM.replace("0.01", "scaler.get_scale() / 4"), SCALED_STEP),
}


@pytest.mark.parametrize("form", CORRECT)
def test_correct_clipping_is_quiet(form):
    loop(*CORRECT[form], before=SCALER).assert_quiet()
