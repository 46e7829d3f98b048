"""What each strictness lets differ between two errors."""

import pytest

from artifacts._records.error_signature import ErrorSignature, Strictness

EXACT, ANY_NUMBERS, ANOTHER_RUN = Strictness.EXACT, Strictness.ANY_NUMBERS, Strictness.ANOTHER_RUN


@pytest.mark.parametrize(
    ("recorded", "now", "alike_under"),
    [
        ("size 3", "size 3", {EXACT, ANY_NUMBERS, ANOTHER_RUN}),
        ("key [REDACTED] is bad", "key abc is bad", {EXACT, ANY_NUMBERS, ANOTHER_RUN}),
        ("size 3", "size -14", {ANY_NUMBERS, ANOTHER_RUN}),
        ("got 3", "got 1.5e-03", {ANOTHER_RUN}),
        ("no /srv/a.csv", "no /mnt/new/a.csv", {ANOTHER_RUN}),
        ("key abc is bad", "key [REDACTED] is bad", set()),
        ("size 3", "rank 3", set()),
    ],
)
def test_a_looser_strictness_lets_more_differ(recorded, now, alike_under):
    old, new = ErrorSignature("E", recorded), ErrorSignature("E", now)
    assert {strictness for strictness in Strictness if old.is_like(new, strictness)} == alike_under


@pytest.mark.parametrize("strictness", Strictness)
def test_another_type_or_no_error_is_never_alike(strictness):
    assert not ErrorSignature("E", "x").is_like(ErrorSignature("F", "x"), strictness)
    assert not ErrorSignature("E", "x").is_like(None, strictness)


def test_the_headline_of_a_torchscript_error_has_the_error_itself():
    opening = "The following operation failed in the TorchScript interpreter."
    signature = ErrorSignature.of("RuntimeError", f"{opening}\nTraceback\nRuntimeError: bad\n")
    assert signature.message == f"{opening} RuntimeError: bad"
