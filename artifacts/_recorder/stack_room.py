"""Makes up for the frame that our wrapper adds to every level of nested module calls."""

import sys

from .switch import Nesting

# Shallower models, which are nearly all, leave the recursion limit alone.
LEVELS_ON_OUR_OWN = 16
_LOAN = 2 * LEVELS_ON_OUR_OWN


class _Limit:
    # As we last set it. Any other value is the user's, and stays.
    ours: int | None = None


def lend(nesting: Nesting) -> None:
    _move_limit(_LOAN)
    nesting.lent += _LOAN


def take_back(nesting: Nesting) -> None:
    lent, nesting.lent = nesting.lent, 0
    if lent and sys.getrecursionlimit() == _Limit.ours:
        _move_limit(-lent)


def _move_limit(frames: int) -> None:
    try:
        sys.setrecursionlimit(sys.getrecursionlimit() + frames)
    except (OverflowError, RecursionError, ValueError):
        return
    _Limit.ours = sys.getrecursionlimit()
