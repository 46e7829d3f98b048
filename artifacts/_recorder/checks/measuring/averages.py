"""Measures how a 16-bit copy follows the trained weights.

An average is updated in too many ways to listen for, so it is known by its behaviour: its elements
near zero, which rounding spares, all close the same share of their gap to the weights.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor

from .update_sizes import Sizes, exact_sample, spacing_at
from .weight_copies import Copy

_ELEMENTS = 4096
_PROBES = 24
_FEWEST_MOVED = 4
_AGREEING = 0.8
_TRIALS = 3
_MOST_KEPT = 0.4
# Enough to tell rounding to the nearest from stochastic rounding.
_FEWEST_MOVES_DUE = 10


class Position(NamedTuple):
    """A sample of a copy and of the trained weights, at one moment."""

    average: Tensor
    weights: Tensor


def position_of(copy: Copy) -> Position | None:
    samples = [[exact_sample(tensor, _ELEMENTS) for tensor in pair] for pair in copy.pairs]
    whole = [(a, w) for a, w in samples if a is not None and w is not None and a.shape == w.shape]
    return Position(*(torch.cat(side) for side in zip(*whole, strict=True))) if whole else None


@dataclass
class Following:
    """Over the sampled steps in which a copy behaved as a slow average."""

    # The share of the gap that an update should close.
    rate: float = 0.0
    trials: int = 0
    # The values that differed from the weights, and those whose update was under half a spacing.
    count: int = 0
    small: int = 0
    # Of the latter, those that should shrink. `mul_` then `add_` rounds twice, and where the first
    # is lost, values grow too fast.
    shrinking: Sizes = field(default_factory=Sizes)
    moves_due: float = 0.0

    def add(self, before: Position, after: Position, dtype: torch.dtype) -> None:
        if before.average.shape != after.average.shape:
            return
        gap, moved = before.weights - before.average, after.average - before.average
        differs = (gap != 0) & (gap + moved).isfinite()
        start, gap, moved = before.average[differs], gap[differs], moved[differs]
        rate = _rate(start, gap, moved)
        # A faster one catches up once it lags by a small part of the weight.
        if rate is not None and rate < 2 * torch.finfo(dtype).eps:
            spacings = (rate * gap).abs() / spacing_at(start, dtype)
            small = spacings < 0.5
            shrinks = small & (gap * start < 0)
            self.small += int(small.sum())
            self.shrinking.add(start[shrinks], moved[shrinks], rate * gap[shrinks])
            self.moves_due += float(spacings[shrinks].sum())
            self.rate, self.trials, self.count = rate, self.trials + 1, self.count + len(gap)

    @property
    def is_known(self) -> bool:
        return self.trials >= _TRIALS and self.moves_due >= _FEWEST_MOVES_DUE

    @property
    def is_stalled(self) -> bool:
        return 4 * self.small > self.count and self.shrinking.kept < _MOST_KEPT


def _rate(start: Tensor, gap: Tensor, moved: Tensor) -> float | None:
    if len(gap) < 2 * _PROBES:
        return None
    probes = (start / gap).abs().topk(min(_PROBES, len(gap) // 16), largest=False).indices
    shares = moved[probes] / gap[probes]
    shares = shares[shares != 0]
    if len(shares) < _FEWEST_MOVED or (rate := float(shares.median())) <= 0:
        return None
    agreeing = (shares > rate / 2) & (shares < 2 * rate)
    return rate if float(agreeing.double().mean()) >= _AGREEING else None
