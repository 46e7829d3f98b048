"""Where a NaN or Inf was born."""

import json
from pathlib import Path

import pytest
from support.diagnosed import assert_cause, causes, diagnose, text_of

LOOP = """
        class Act(nn.Module):
            def forward(self, x):
                return {act}
        net = nn.Sequential(nn.Linear(3, 4), Act(), nn.Linear(4, 1))
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
        for step in range(40):
            bad = step == 3
            optimizer.zero_grad()
            loss = net(torch.rand(5, 3)).square().mean()
            loss.backward()
            optimizer.step()
"""


def test_a_run_that_never_notices_gets_a_bundle_with_the_first_bad_step():
    bundle = diagnose(LOOP.format(act="(x - 100).log() if x.shape[0] == 5 else x"))
    assert bundle["failure"] is None
    assert_cause(bundle, "nan-forward", "1", "step 0", "`log`", "line 7", "ran on to step 40")


def test_a_random_nan_is_found_again_with_the_step_s_random_state():
    bundle = diagnose(LOOP.format(act="x / (torch.rand_like(x) > 0.005)"))
    assert_cause(bundle, "nan-forward", "1", "`div`", "divisor")


def test_python_s_random_state_is_restored_too():
    act = "x * 0 / 0 if __import__('random').random() < 0.5 else x"
    assert_cause(diagnose(LOOP.format(act=act)), "nan-forward", "1", "`div`")


def test_a_nan_that_where_hides_from_the_loss():
    bundle = diagnose(LOOP.format(act="torch.where(x > 0, x.sqrt(), 0)"))
    assert_cause(bundle, "nan-backward", "1", "`sqrt`", "hides it from the loss")


def test_a_nan_inside_a_checkpoint():
    act = "torch.utils.checkpoint.checkpoint(lambda t: (t - 9).sqrt(), x, use_reentrant=False)"
    script = "\n        import torch.utils.checkpoint" + LOOP.format(act=act)
    assert_cause(diagnose(script), "nan-forward", "1", "`sqrt`")


def test_the_backward_of_a_custom_function_in_the_loss():
    bundle = diagnose("""
        class Root(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x)
                return x.abs().sqrt()
            @staticmethod
            def backward(ctx, grad):
                return grad / ctx.saved_tensors[0].sqrt()
        net = nn.Linear(3, 4)
        Root.apply(net(torch.rand(5, 3)) - 9).sum().backward()
        assert net.weight.grad.isfinite().all()
    """)
    assert_cause(bundle, "nan-backward", None, "Root", "line 14")


def test_anomaly_mode_s_error_is_explained():
    bundle = diagnose("""
        net = nn.Linear(3, 4)
        with torch.autograd.set_detect_anomaly(True):
            (net(torch.rand(5, 3)) * 0).sqrt().sum().backward()
    """)
    assert causes(bundle)[0]["id"] == "nan-backward"
    assert "sqrt" in text_of(causes(bundle)[0])


def test_a_library_s_error_over_a_nan_is_traced_to_the_input_field():
    bundle = diagnose("""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.out = nn.Linear(2, 1)
            def forward(self, batch):
                return self.out(torch.stack([batch["age"], batch["income"]], 1)).sigmoid()
        rows = {"age": torch.rand(6), "income": torch.rand(6)}
        rows["income"][4] = float("nan")
        net = Net()
        F.binary_cross_entropy(net(rows), torch.ones(6, 1))
    """)
    assert_cause(bundle, "nan-input", None, "['income']", "row 4")


def test_a_mask_from_outside_is_not_blamed_as_bad_data():
    bundle = diagnose("""
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.score = nn.Linear(3, 4)
            def forward(self, x, mask):
                return (self.score(x) + mask).softmax(-1)
        net, mask = Net(), torch.zeros(2, 4)
        mask[1] = float("-inf")
        loss = net(torch.rand(2, 3), mask).square().mean()
        assert loss.isfinite()
    """)
    assert_cause(bundle, "nan-forward", None, "softmax", "`mask`", "row 1")


def test_adam_on_float16_weights():
    bundle = diagnose("""
        net = nn.Sequential(nn.Linear(3, 1)).half()
        optimizer = torch.optim.Adam(net.parameters())
        for _ in range(3):
            optimizer.zero_grad()
            (net(torch.rand(5, 3).half()).mean() / 1000).backward()
            optimizer.step()
    """)
    assert_cause(bundle, "half-precision", "0", "Adam", "1e-08", "float16")


def test_an_overflow_after_one_huge_update_points_to_the_rate():
    bundle = diagnose("""
        net = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
        optimizer = torch.optim.Adam(net.parameters(), lr=300)
        for _ in range(2):
            with torch.autocast("cpu", torch.float16):
                loss = net(torch.ones(2, 8)).float().square().mean()
            loss.backward()
            optimizer.step()
    """)
    assert_cause(bundle, "half-precision", "1", "learning rate of 300 may be too high")


def test_a_mask_constant_too_large_for_float16():
    bundle = diagnose("""
        net = nn.Linear(3, 4)
        with torch.autocast("cpu", torch.float16):
            net(torch.rand(2, 3)).masked_fill(torch.rand(2, 4) > 0.5, -1e9)
    """)
    assert_cause(bundle, "half-precision", None, "-1e+09", "65504", "finfo")


def test_a_script_that_stops_on_a_finite_but_growing_loss():
    bundle = diagnose("""
        net = nn.Linear(3, 1)
        optimizer = torch.optim.SGD(net.parameters(), lr=3.0)
        while True:
            optimizer.zero_grad()
            loss = net(torch.rand(5, 3)).square().mean()
            assert loss < 1e8
            loss.backward()
            optimizer.step()
    """)
    assert_cause(bundle, "divergence", None, "learning rate of 3")


def test_a_nan_is_no_cause_of_an_unrelated_error():
    bundle = diagnose(LOOP.format(act="(x - 100).log()") + "        open('missing.csv')")
    assert [(each["id"], each["severity"]) for each in bundle["findings"]] == [
        ("missing-file", "cause"),
        ("nan-forward", "warning"),
    ]


def test_without_a_rerun_the_step_is_named_and_no_cause_is_guessed():
    bundle = diagnose(LOOP.format(act="(x - 100).log()"), graphs=False)
    [finding] = bundle["findings"]
    assert (finding["severity"], "step 0" in finding["summary"]) == ("warning", True)


@pytest.mark.parametrize("ending", ["pass", "assert False"])
def test_a_scaler_s_overflows_are_no_finding(ending):
    bundle = diagnose(
        f"""
        net = nn.Linear(3, 1)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0**22)
        for _ in range(12):
            optimizer.zero_grad()
            with torch.autocast("cpu", torch.float16):
                loss = F.mse_loss(net(torch.rand(5, 3)), torch.ones(5, 1))
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
        {ending}
        """,
        always=True,
    )
    assert bundle["findings"] == []


@pytest.mark.parametrize(
    ("loss", "kind", "op"),
    [
        ("(hidden - hidden[:1]).square().sqrt()", "nan-backward", "`sqrt`"),
        ("(hidden - 9).rsqrt()", "nan-forward", "`rsqrt`"),
    ],
)
def test_a_scaler_that_skips_every_update_gets_a_bundle_with_the_op(loss, kind, op, capsys):
    bundle = diagnose(f"""
        def main():
            net = nn.Linear(3, 3)
            optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
            scaler = torch.amp.GradScaler("cpu")
            for _ in range(20):
                optimizer.zero_grad()
                hidden = net(torch.rand(4, 3))
                scaler.scale({loss}.mean()).backward()
                scaler.step(optimizer)
                scaler.update()

        main()
    """)
    assert_cause(bundle, kind, None, op)
    assert "skipped its last 20 updates" in bundle["findings"][1]["summary"]
    assert "its GradScaler skipped the last 20 updates" in capsys.readouterr().err


def test_bare_parameters_without_a_module():
    bundle = diagnose("""
        scale = nn.Parameter(torch.tensor(0.25))
        optimizer = torch.optim.SGD([scale], lr=0.02)
        for _ in range(9):
            optimizer.zero_grad()
            loss = scale.log()
            assert loss.isfinite()
            loss.backward()
            optimizer.step()
    """)
    assert_cause(bundle, "nan-forward", None, "`log`", "line 9")


GAN = """
        class Spread(nn.Module):
            def forward(self, h):
                return h / h.square().sum(1, keepdim=True).sqrt().clamp_min(1e-3)
        generator = nn.Sequential(nn.Linear(4, 6, bias=False), Spread())
        critic = nn.Sequential(nn.Linear(6, 8), nn.Dropout(0.1), nn.Linear(8, 1))
        first, second = (torch.optim.Adam(each.parameters()) for each in (critic, generator))
        for round in range(6):
            noise = torch.randn(5, 4) * (torch.arange(5) + (round != 3))[:, None]
            critic.zero_grad()
            {early}
            critic(torch.randn(5, 6)).mean().neg().backward()
            {late}
            critic(fake.detach()).mean().backward()
            first.step()
            generator.zero_grad()
            critic(fake).mean().neg().backward()
            second.step()
"""


def test_a_nan_in_a_generator_s_backward_is_found_across_the_critic_s_step():
    bundle = diagnose(GAN.format(early="", late="fake = generator(noise).tanh_()"), replay=True)
    assert causes(bundle)[0]["id"] == "nan-backward"
    assert "In step 7, the backward of `sqrt`" in causes(bundle)[0]["summary"]
    assert bundle["replay"]["verdict"] == "reproduced", bundle["replay"]["reason"]


def test_a_forward_from_two_passes_back_gives_the_right_step_and_no_guess():
    bundle = diagnose(GAN.format(early="fake = generator(noise)", late=""))
    assert not causes(bundle)
    assert "gradient first turned non-finite in step 7" in bundle["findings"][0]["summary"]


TRIAL = """
        class Root(nn.Linear):
            def forward(self, x):
                return (super().forward(x) + self.shift).sqrt()
        def trial(shift):
            net, criterion = Root(3, 1), nn.L1Loss()
            net.shift = shift
            optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
            for _ in range(4):
                optimizer.zero_grad()
                loss = criterion(net(torch.rand(5, 3)), torch.ones(5, 1))
                loss.backward()
                optimizer.step()
            return loss.item()
"""


@pytest.mark.parametrize(
    "ending", ["trial(-9)", "trial(-9), trial(9), trial(-9)", "last = trial(-9); assert last < 5"]
)
def test_a_model_that_was_local_to_a_function_is_still_explained(ending):
    assert_cause(diagnose(f"{TRIAL}        {ending}"), "nan-forward", None, "`sqrt`", "2 of 2")


@pytest.mark.parametrize("trials", ["trial(-9), trial(9)", "trial(9), trial(-9)"])
def test_a_discarded_trial_is_not_blamed_for_a_later_error(trials):
    bundle = diagnose(f"{TRIAL}        {trials}\n        assert len('') == 1")
    assert bundle["findings"] == []


def test_a_discarded_trial_s_growing_loss_is_not_blamed_either():
    bundle = diagnose("""
        net = nn.Linear(3, 1)
        optimizer = torch.optim.SGD(net.parameters(), lr=1e4)
        for _ in range(20):
            optimizer.zero_grad()
            net(torch.rand(5, 3)).square().mean().backward()
            optimizer.step()
        del net, optimizer
        assert len("") == 1
    """)
    assert bundle["findings"] == []


# Torch warns of a deviation of one element.
pytestmark = pytest.mark.filterwarnings("ignore:.*degrees of freedom")
WEIGHTED = """
        net = nn.Linear(4, 1)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
        states, returns = torch.randn(9, 4), torch.rand(9) + 1
        for start in (0, 4, 8, 0):
            weight = returns[start : start + 4].clone()
            {before}
            score = net(states[start : start + 4]).flatten()
            {after}
            optimizer.zero_grad()
            F.mse_loss(score, weight).backward()
            optimizer.step()
"""
NORMALISE = "weight = (weight - weight.mean()) / (weight.std() + 1e-8)"


def test_a_nan_made_between_the_model_and_the_loss_is_replayed_from_finite_values():
    bundle = diagnose(WEIGHTED.format(before="", after=NORMALISE), replay=True, graphs=False)
    assert_cause(bundle, "nan-forward", None, "step 2", "`std`", "line 12", "single element")
    assert causes(bundle)[0]["origin"] == {"file": "train.py", "line": 12}
    assert (bundle["replay"]["verdict"], bundle["replay"]["note"]) == ("reproduced", None)
    assert "std produced" in bundle["replay"]["expected"]["replay/repro.py"]["message"]


@pytest.mark.parametrize(
    ("line", "op"),
    [
        ("weight -= weight.mean(); weight /= weight.abs().max()", "`div_`"),
        ("with torch.no_grad(): weight = weight * torch.std_mean(weight)[0]", "`std_mean`"),
    ],
)
def test_so_is_one_made_in_place_or_without_gradients(line, op):
    assert_cause(diagnose(WEIGHTED.format(before="", after=line)), "nan-forward", None, op)


def test_a_nan_whose_making_was_not_seen_is_not_said_to_be_in_the_data():
    bundle = diagnose(WEIGHTED.format(before=NORMALISE, after=""), replay=True, graphs=False)
    named = "first enters step 2, the `target` argument of `mse_loss` already holds"
    assert_cause(bundle, "nan-input", None, named, "was not seen")
    assert causes(bundle)[0]["origin"] is None
    assert bundle["replay"]["starts_from_non_finite"]
    assert "does not show what made it" in bundle["replay"]["note"]


def test_a_nan_that_never_meets_the_step_is_not_blamed():
    bundle = diagnose("""
        net = nn.Linear(4, 1)
        loss = net(torch.rand(3, 4)).mean()
        spread = torch.ones(1).std() * 2
        assert loss > 100
    """)
    assert bundle["findings"] == []


def test_an_inf_in_preprocessing_does_not_join_the_batches_of_an_evaluation():
    bundle = diagnose("""
        net = nn.Linear(4, 1).requires_grad_(False)
        for width in (4, 4, 5):
            net(torch.zeros(2, width).log().clamp_min(-9))
    """)
    steps = json.loads(Path(bundle["path"], "data", "steps.json").read_bytes())
    assert steps["last_pass"]["inputs"][0]["shape"] == [2, 5]


@pytest.mark.parametrize(
    ("steps", "lowered_at", "said"),
    [(40, 30, "rate of 100:"), (300, 30, "rate of 100:"), (9, 4, "rate of 100:"), (300, 4, "s:")],
)
def test_divergence_quotes_the_rate_that_was_in_force_or_none(steps, lowered_at, said):
    bundle = diagnose(
        f"""
        net = nn.Linear(4, 1)
        optimizer = torch.optim.SGD(net.parameters(), lr=100)
        x, y = torch.randn(32, 4), torch.randn(32, 1)
        for step in range({steps}):
            optimizer.param_groups[0]["lr"] = 100 if step < {lowered_at} else 1e-4
            optimizer.zero_grad()
            loss = F.mse_loss(net(x), y)
            loss.backward()
            optimizer.step()
        assert loss < 1
        """
    )
    assert_cause(bundle, "divergence", None, said)
    assert "0.0001" not in text_of(causes(bundle)[0])


@pytest.mark.parametrize(
    ("loss", "ending"),
    [
        ("net(x).square().mean()", "net(x * 1e4).square().sum().backward()"),
        ("0.01 - step * (net(x) * 0 + 1).mean() * (step > 5)", ""),
    ],
    ids=["a saliency pass at the end", "a loss that falls below zero"],
)
def test_a_run_that_ends_well_has_not_diverged(loss, ending):
    bundle = diagnose(
        f"""
        net, x = nn.Linear(3, 1), torch.randn(8, 3)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
        for step in range(20):
            optimizer.zero_grad()
            ({loss}).backward()
            optimizer.step()
        {ending}
        """,
        always=True,
    )
    assert (bundle["failure"], bundle["findings"]) == (None, [])
