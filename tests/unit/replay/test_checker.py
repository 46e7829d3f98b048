"""The process that runs the scripts."""

import psutil
import pytest
from support import write

from artifacts._containment import Unavailable
from artifacts._records.error_signature import ErrorSignature, Strictness
from artifacts._replay import checker as checking


@pytest.fixture(scope="module")
def exports_share_the_checker():
    """Not here, where `take` and `prefetch` are under test."""


def test_the_project_cannot_be_imported(checker):
    outcome = checker.run(write("script.py", "\n\npass\nimport artifacts"))
    assert (outcome.failure.type, outcome.line) == ("ModuleNotFoundError", 2)


def test_one_script_leaves_nothing_to_the_next(checker):
    checker.run(write("first.py", "import torch; torch.set_default_dtype(torch.float64)"))
    second = write("second.py", "import torch; assert torch.ones(1).dtype == torch.float32")
    assert checker.run(second).failure is None


def test_a_script_that_dies_has_no_verdict(checker):
    with pytest.raises(Unavailable, match="died with status 9"):
        checker.run(write("script.py", "import os; os._exit(9)"))


@pytest.fixture
def quick(monkeypatch, tmp_path):
    """A checker whose `torch` is empty, for tests that are not about torch."""
    write("modules/torch/__init__.py", "")
    monkeypatch.syspath_prepend(tmp_path / "modules")
    with checking.Checker() as own:
        yield own


def test_a_launchers_variables_are_not_inherited(quick, monkeypatch):
    names = ("RANK", "MASTER_ADDR", "TORCHELASTIC_ERROR_FILE", "LOCAL_WORLD_SIZE")
    for name in names:
        monkeypatch.setenv(name, "1")
    script = write("script.py", f"import os; assert not set({names}) & set(os.environ)")
    assert quick.run(script).failure is None


def test_a_script_that_overruns_is_stopped_and_the_next_one_runs(quick):
    process = psutil.Process(quick.start().pid)
    with pytest.raises(Unavailable, match="time budget"):
        quick.run(write("slow.py", "import time; time.sleep(600)"), 0.5)
    assert not process.is_running()
    assert quick.run(write("next.py", "")).failure is None


def test_a_script_that_takes_too_much_memory_is_stopped(quick):
    quick.memory = 100 * 10**6
    script = write("script.py", "import time; data = b'x' * 10**8; time.sleep(600)")
    with pytest.raises(Unavailable, match="of memory"):
        quick.run(script)


def test_without_torch_the_reason_says_so(quick):
    write("modules/torch/__init__.py", "raise ImportError")
    with pytest.raises(Unavailable, match="can it import torch"):
        quick.run(write("script.py", ""))


def test_a_child_that_was_started_early_is_used_or_stopped(quick):
    checking.prefetch()
    with checking.take() as early:
        assert early._process is not None
    before = set(psutil.Process().children())
    checking.prefetch()
    checking.discard()
    assert set(psutil.Process().children()) <= before


@pytest.mark.parametrize(
    ("message", "strictness", "alike"),
    [
        ("size 3\nmore", Strictness.EXACT, True),
        ("size 4", Strictness.EXACT, False),
        ("size -4", Strictness.ANY_NUMBERS, True),
        ("3", Strictness.ANY_NUMBERS, False),
    ],
)
def test_failures_compare_by_their_first_line(message, strictness, alike):
    assert (
        ErrorSignature.of("E", "size 3").is_like(ErrorSignature.of("E", message), strictness)
        is alike
    )
