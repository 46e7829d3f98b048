"""A collective that fails while a rank cleans up must not hide the rank's own error."""

import pytest

from artifacts._export.ranks.symptoms import behind_cleanup


def barrier(message="[gloo] Connection closed by peer"):
    raise RuntimeError(message)


def in_finally(*message):
    try:
        raise IndexError
    finally:
        barrier(*message)


def in_handler():
    try:
        raise ImportError
    except ImportError:
        try:
            pass
        finally:
            barrier()


@pytest.mark.parametrize(
    ("work", "kind"),
    [
        (in_finally, IndexError),
        (lambda: in_finally("the disk is full"), RuntimeError),
        (in_handler, RuntimeError),
    ],
)
def test_only_an_error_that_was_still_on_its_way_is_taken(work, kind):
    with pytest.raises(RuntimeError) as raised:
        work()
    assert type(behind_cleanup(raised.value)) is kind
