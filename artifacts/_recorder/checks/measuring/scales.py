"""Whether two samples of a model's input are on different scales."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from .fingerprints import elements_at, is_readable, spread

_ROWS, _COLUMNS = 32, 64
# Ratios of magnitudes. Data with one or two degrees of freedom is often extrapolated on purpose.
_GROSS, _GROSS_IN_FEW_DIMENSIONS, _FROM_STANDARD, _ONE_FEATURE = 6.0, 12.0, 3.0, 20.0
_ROWS_FOR_A_CALL, _ROWS_FOR_A_FEATURE, _VALUES_FOR_A_SHAPE = 8, 16, 256
_SHARE_OUTSIDE = 0.8
_LEVELS = (0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95)


class Sample(NamedTuple):
    """Of one batch: a copy of some columns of some rows."""

    values: Tensor
    # The size of the last dimension, if a column's number modulo that is its index there.
    features: int | None


def sample_of(tensor: Tensor) -> Sample | None:
    """None for what has no scale: masks, one-hot rows, ids and values that are not finite."""
    if not is_readable(tensor) or not tensor.is_floating_point() or not tensor.dim():
        return None
    rows = len(tensor) if tensor.dim() > 1 else 1
    last = tensor.shape[-1]
    values = elements_at(tensor, _places(rows, tensor.numel() // rows, last))
    if values is None or not math.isfinite(values.sum()):
        return None
    return Sample(values, last if last <= _COLUMNS else None)


@lru_cache(maxsize=64)
def _places(rows: int, width: int, last: int) -> Tensor:
    columns: Sequence[int] = spread(width, _COLUMNS)
    if last <= _COLUMNS < width:
        lines = spread(width // last, _COLUMNS // last * last)
        count = _COLUMNS // last * last
        columns = [lines[n * len(lines) // count] * last + n % last for n in range(count)]
    starts = torch.tensor(spread(rows, _ROWS), device="cpu") * width
    return starts[:, None] + torch.tensor(columns, device="cpu")


class Pool:
    """The samples of several batches."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples = samples
        self.values = torch.cat([sample.values.flatten() for sample in samples])
        self.mean, self.std = float(self.values.mean()), float(self.values.std(correction=0))
        self.low, self.high = float(self.values.min()), float(self.values.max())

    @cached_property
    def sizes(self) -> Tensor:
        """The root mean square of each row."""
        return torch.cat([sample.values.square().mean(1) for sample in self.samples]).sqrt()

    @cached_property
    def size(self) -> float:
        return float(self.sizes.median())

    @cached_property
    def distinct_rows(self) -> int:
        return len(set(self.sizes.tolist()))

    @cached_property
    def is_two_valued(self) -> bool:
        return bool(((self.values == self.low) | (self.values == self.high)).all())

    @cached_property
    def by_feature(self) -> Tensor | None:
        count = self.samples[0].features
        if count is None or any(sample.features != count for sample in self.samples):
            return None
        return self.values.reshape(-1, count)

    @cached_property
    def has_few_dimensions(self) -> bool:
        """Also windows of a slow series, whose values all move together."""
        if self.samples[0].values.shape[1] < 3:
            return True
        within = torch.cat([sample.values.std(1, correction=0) for sample in self.samples])
        return float(within.median()) < 0.4 * self.std

    @property
    def is_standard(self) -> bool:
        return abs(self.mean) < 0.25 and 0.75 < self.std < 1.3

    @property
    def is_in_unit_range(self) -> bool:
        return self.low >= 0 and 0.6 < self.high <= 1

    @property
    def may_be_noise(self) -> bool:
        """As `randn` or `rand` makes it."""
        return self.is_standard or (self.is_in_unit_range and abs(self.std - 0.29) < 0.04)

    @cached_property
    def shape(self) -> Tensor:
        """Quantiles, which no scaling or shift changes."""
        return (_quantiles(self.values, *_LEVELS) - self.mean) / self.std


@dataclass
class Mismatch:
    # Of evaluation's magnitude to training's; None if they are shifted rather than scaled.
    ratio: float | None
    # Its index in the last dimension, if only some features differ.
    feature: int | None = None


def mismatch(trained: Pool, evaluated: Pool, *, may_be_meant: bool) -> Mismatch | None:
    """`may_be_meant` asks for more evidence: a script may well score outliers beside usual data."""
    if trained.is_two_valued and evaluated.is_two_valued:
        is_scaled = trained.low == evaluated.low == 0 < min(trained.high, evaluated.high)
        ratio = evaluated.high / trained.high if is_scaled else 1
        return Mismatch(ratio) if _apart(ratio) > 100 else None
    if not (trained.size and evaluated.size and trained.std and evaluated.std):
        return None
    ratio = evaluated.size / trained.size
    smaller = evaluated if ratio < 1 else trained
    if trained.has_few_dimensions:
        limit = _GROSS_IN_FEW_DIMENSIONS
    else:
        limit = _FROM_STANDARD if smaller.is_standard and not may_be_meant else _GROSS
    if _apart(ratio) >= limit and _is_outside(trained.sizes, evaluated.sizes):
        return Mismatch(ratio)
    if _is_recentred(trained, evaluated):
        return Mismatch(None)
    return _odd_feature(trained, evaluated)


def drifts(samples: Sequence[Sample]) -> bool:
    """Whether the last of them are already on another scale than the first."""
    third = max(len(samples) // 3, 1)
    first, last = Pool(samples[:third]), Pool(samples[-third:])
    return not (first.size and last.size) or _apart(last.size / first.size) > 2


def is_partly_alike(trained: Pool, evaluated: Pool, found: Mismatch) -> bool:
    """Whether some call of an evaluation is like training, as a sampler's last steps are."""
    calls = [Pool([one]) for one in evaluated.samples if len(one.values) >= _ROWS_FOR_A_CALL]
    if found.feature is not None:
        return False
    if found.ratio is None:
        return any((call.low < 0) == (trained.low < 0) for call in calls)
    return any(not call.size or _apart(call.size / trained.size) < 2 for call in calls)


def _apart(ratio: float) -> float:
    return max(ratio, 1 / ratio)


def _quantiles(values: Tensor, *levels: float) -> Tensor:
    ordered = values.sort(0).values
    return ordered[[round(level * (len(ordered) - 1)) for level in levels]]


def _is_outside(trained: Tensor, evaluated: Tensor) -> bool:
    """Augmentation and noise schedules make training wider than evaluation, yet cover it."""
    low, high = _quantiles(trained, 0.04, 0.96)
    return float(((evaluated < low) | (evaluated > high)).double().mean()) >= _SHARE_OUTSIDE


def _is_recentred(trained: Pool, evaluated: Pool) -> bool:
    """The same distribution, in [0, 1] on one side, and stretched to below zero on the other."""
    unit, wide = (trained, evaluated) if trained.is_in_unit_range else (evaluated, trained)
    if not unit.is_in_unit_range or min(len(unit.values), len(wide.values)) < _VALUES_FOR_A_SHAPE:
        return False
    stretch = wide.std / unit.std
    zero = wide.mean - stretch * unit.mean
    is_signed = abs(stretch - 2) < 0.3 and abs(zero + 1) < 0.2 and -1 <= wide.low < wide.high <= 1
    is_standardised = stretch > 2 and zero < -0.3 and abs(wide.mean) < 0.3 * wide.std
    if trained.has_few_dimensions or wide.low >= 0 or not (is_signed or is_standardised):
        return False
    # Noise on the training inputs leaves the mean where it was.
    is_shifted = abs(wide.mean - unit.mean) > 0.3 * unit.std
    return is_shifted and float((unit.shape - wide.shape).abs().max()) < 0.35


def _odd_feature(trained: Pool, evaluated: Pool) -> Mismatch | None:
    ours, theirs = trained.by_feature, evaluated.by_feature
    if ours is None or theirs is None or ours.shape[1] != theirs.shape[1]:
        return None
    if min(trained.distinct_rows, evaluated.distinct_rows) < _ROWS_FOR_A_FEATURE:
        return None
    sizes = [side.abs().median(0).values.tolist() for side in (ours, theirs)]
    ratios = {n: b / a for n, (a, b) in enumerate(zip(*sizes, strict=True)) if a and b}
    for feature in sorted(ratios, key=lambda feature: -_apart(ratios[feature])):
        if _apart(ratios[feature]) < _ONE_FEATURE:
            break
        columns = ours[:, feature].abs(), theirs[:, feature].abs()
        # A condition or a time that evaluation holds fixed is no measurement.
        varies = all(len(set(column.tolist())) >= _ROWS_FOR_A_FEATURE for column in columns)
        if varies and _is_outside(*columns) and _is_outside(*columns[::-1]):
            return Mismatch(ratios[feature], feature)
    return None
