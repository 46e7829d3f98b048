"""The few bundles that a rank reads during its export, however many ranks there are."""

from __future__ import annotations

from bisect import bisect_left
from pathlib import Path

from ..numbering import numbered_names
from .rank_bundles import RankBundle, rank_bundles_among

_EACH = 16


def likely_peers(ours: RankBundle) -> list[Path]:
    """The first bundles since this rank started and those numbered around its own, oldest first.

    The rank that brings a run down claims its number before those that it brings down. Numbers
    are in the order of time, so the run's first is found by halving.
    """
    directory = ours.reader.path.parent
    names = numbered_names(directory)
    own = bisect_left(names, int(ours.name), key=int)

    def is_of_this_run(name: str) -> bool:
        other = next(rank_bundles_among([directory / name]), None)
        # One that cannot be read has only just been claimed.
        return other is None or other.info.time >= ours.info.started

    # Older bundles are those of earlier runs, or of errors that a rank trained on from.
    oldest = max(own - (ours.info.world_size or own), 0)
    around = max(own - _EACH, 0)
    first = bisect_left(names, True, min(oldest, around), around, key=is_of_this_run)
    chosen = dict.fromkeys([*names[first : first + _EACH], *names[around : own + _EACH]])
    return [directory / name for name in chosen if name != ours.name]
