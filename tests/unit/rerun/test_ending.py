"""Which failures count as the same one, across edits."""

from dataclasses import replace

import pytest

from artifacts._rerun.ending import Ending

SOURCE = ("load()", "check(x)", "check(y)")
BEFORE = Ending("exception", "ValueError", "bad row 3", "src/train.py", 2, "main", 5, None, SOURCE)


@pytest.mark.parametrize(
    ("changes", "is_alike"),
    [
        ({"message": "bad row 14", "step": 9}, True),
        ({"line": 3, "source": ("", *SOURCE)}, True),
        ({"source": ("load()", "check(x.float())", "check(y)")}, True),
        ({"file": "train.py"}, True),
        ({"line": 3}, False),
        ({"function": "check"}, False),
        ({"file": "src/model.py"}, False),
        ({"type": "KeyError"}, False),
        ({"message": "bad column 3"}, False),
    ],
)
def test_an_edit_may_move_a_failure_but_not_change_it(changes, is_alike):
    assert BEFORE.is_like(replace(BEFORE, **changes)) == is_alike


@pytest.mark.parametrize(
    ("before", "today", "is_alike"),
    [
        ("Caught in worker 0.\n...\nno file", "Caught in worker 1.\n..\nno file", True),
        ("Caught in worker 0.\n...\nno file", "Caught in worker 0.\n...\nno label", False),
        ("<Net at 0x7f3a> gave -1.5e-03", "<Net at 0x55be> gave 2", True),
        ("no '~/old/data/a.csv'", "no '/srv/new/a.csv'", True),
        ("no '/srv/a.csv'", "no '/srv/b.csv'", False),
        ("no chart of [REDACTED] here", "no chart of Jo Doe here", True),
    ],
)
def test_what_is_incidental_in_a_message_does_not_count(before, today, is_alike):
    assert replace(BEFORE, message=before).is_like(replace(BEFORE, message=today)) == is_alike


@pytest.mark.parametrize(("signal", "is_alike"), [("SIGTERM", True), ("SIGSEGV", False)])
def test_the_place_counts_for_a_crash_and_not_for_a_signal_from_outside(signal, is_alike):
    before = replace(BEFORE, kind="signal", type=signal)
    assert before.is_like(replace(before, function="other")) == is_alike
