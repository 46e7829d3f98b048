"""What a rerun says about today's code, and what it leaves behind."""

import os
import shutil
import signal
from pathlib import Path

import pytest
from support import write
from support.forks import with_torch, without_torch
from support.runs import WAIT, bundles, only_bundle, started, wait_until_ready

QUICK = ("--no-graphs", "--no-replay")
LOOP = """
    import torch
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    try:
        for step in range(50):
            loss = model(torch.ones(3, 2)).sum()
            {fault}
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        print("the end")
    finally:
        print("cleaned up")
"""
RAISES = "if step == 5: raise ValueError('bad batch')"


def write_loop(fault):
    write("train.py", LOOP.format(fault=fault))


@pytest.fixture(scope="module")
def failed_project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("failed")
    write(folder / "train.py", LOOP.format(fault=RAISES))
    with_torch.run(*QUICK, "train.py", cwd=folder)
    return folder


@pytest.fixture
def failed_loop(failed_project):
    shutil.copytree(failed_project, ".", dirs_exist_ok=True)


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_a_fixed_script_is_stopped_soon_after_the_step(failed_loop):
    write_loop("pass")
    with open("train.py", "a") as script:
        script.write("    assert step == 49, 'raised only because it was stopped'\n")
    result = with_torch.cli("rerun")
    assert result.returncode == 0
    assert result.stdout.startswith("cleaned up\nGot past step 5: stopped after 8 steps")


def test_to_end_lets_it_go_on_and_reports_a_later_failure(failed_loop):
    write_loop("if step == 30: raise KeyError('late')")
    result = with_torch.cli("rerun", "--to-end")
    assert result.returncode == 1
    assert "Failed differently, after it got past step 5: KeyError: 'late'" in result.stdout
    assert "Before: ValueError: bad batch (train.py:7, step 5)" in result.stdout


def test_a_fix_that_only_hides_a_nan_is_not_past(failed_loop):
    write_loop("if step == 5: loss = loss * float('nan')")
    result = with_torch.cli("rerun")
    assert result.returncode == 1
    assert "NaN or Inf in the weights, from step 5" in result.stdout


def test_a_run_that_ended_with_nan_weights_fails_alike():
    write_loop("if step == 5: loss = loss * float('nan')")
    assert with_torch.run(*QUICK, "train.py").returncode == 0
    result = with_torch.cli("rerun")
    assert result.returncode == 1
    assert "Failed alike: NaN or Inf in the weights, from step 5" in result.stdout
    assert "the end" not in result.stdout


@pytest.mark.parametrize(
    ("before", "today", "verdict"),
    [
        ("assert 1\nassert 0", "assert None\nassert 0", "Failed differently"),
        ("raise SystemExit(3)", "raise SystemExit(4)", "Failed differently"),
        ("import os\nos.abort()", "import os\n\nos.abort()", "Failed alike: SIGABRT"),
        ("raise KeyError", "import os\nos.abort()", "Failed differently: SIGABRT"),
        ("import os\nos.abort()", "pass", "Got past the failure"),
    ],
)
def test_failures_are_told_apart(before, today, verdict):
    write("train.py", before)
    without_torch.run("train.py")
    write("train.py", today)
    result = without_torch.cli("rerun")
    assert result.stdout.startswith(verdict)
    assert result.returncode == (1 if verdict.startswith("Failed") else 0)


def test_a_hang_gets_the_timeout_of_its_bundle():
    write("train.py", "import time\nwhile True:\n    time.sleep(0.01)\n    pass")
    without_torch.run("--hang-timeout", "2", "train.py")
    assert without_torch.cli("rerun").stdout.startswith("Failed alike: Hang")


def test_a_healthy_bundle_is_run_to_its_end():
    write("train.py", "pass")
    without_torch.run("--always", "train.py")
    result = without_torch.cli("rerun")
    assert (result.returncode, result.stdout) == (
        0,
        "Ran to its end without a failure, as before.\n",
    )


def test_an_error_that_the_script_exports_and_survives_still_counts():
    write("train.py", "import artifacts\ntry: 1 / 0\nexcept Exception: artifacts.export('out')")
    without_torch.python("train.py")
    result = without_torch.cli("rerun", "out")
    assert result.stdout.startswith("Failed alike: ZeroDivisionError")
    assert "no starting RNG state" in result.stderr
    assert os.listdir("out") == ["0001"]


def test_ctrl_c_gives_no_verdict():
    write("train.py", "raise KeyError")
    without_torch.run("train.py")
    write("train.py", WAIT)
    with started("-m", "artifacts", "rerun") as process:
        wait_until_ready(process)
        os.killpg(process.pid, signal.SIGINT)
        assert process.stdout.read().startswith("Interrupted")
        assert process.wait() == 130


def test_nothing_is_left_behind(tmp_path_factory):
    write("train.py", "raise KeyError")
    without_torch.run("train.py")
    before, temporary = snapshot(), tmp_path_factory.mktemp("temporary")
    result = without_torch.cli("rerun", env={"TMPDIR": str(temporary)})
    assert snapshot() == before
    assert not os.listdir(temporary)
    assert "index.html" not in result.stderr


def test_output_keeps_the_new_bundle_which_can_be_rerun_in_turn():
    write("train.py", "raise KeyError")
    without_torch.run("train.py")
    write("train.py", "import random\nraise ValueError(random.random())")
    result = without_torch.cli("rerun", "--output", "new")
    assert "new/0001/index.html" in result.stderr
    assert len(bundles()) == 1 and not only_bundle("new").damaged_files()
    message = only_bundle("new").data("failure")["message"]
    assert f"Failed alike: ValueError: {message}" in without_torch.cli("rerun", "new").stdout
