"""Whether two samples of a model's input are on different scales."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from .elements import elements_at, is_readable, spread

_ROWS, _COLUMNS, _VALUES = 32, 64, 768
# Ratios of magnitudes. Data with one or two degrees of freedom is often extrapolated on purpose.
_GROSS, _GROSS_IN_FEW_DIMENSIONS, _FROM_STANDARD, _ONE_FEATURE = 6.0, 12.0, 3.0, 20.0
_ROWS_FOR_A_CALL, _ROWS_FOR_A_FEATURE, _VALUES_FOR_A_SHAPE = 8, 16, 256
_SHARE_OUTSIDE = 0.8
_STEPS = 16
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
    starts = torch.tensor(spread(rows, max(_ROWS, _VALUES // width)), device="cpu") * width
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
    def within_rows(self) -> float:
        """The spread within a row, as a share of the whole. Small for windows of a slow series."""
        within = torch.cat([sample.values.std(1, correction=0) for sample in self.samples])
        return float(within.median()) / self.std

    @property
    def is_standard(self) -> bool:
        return abs(self.mean) < 0.25 and 0.5 < self.std < 1.3

    @property
    def is_in_unit_range(self) -> bool:
        """Give or take some noise."""
        low, high = _quantiles(self.values, 0.03, 0.97).tolist()
        return bool(low >= -0.1 and 0.3 < high <= 1.1)

    @property
    def may_be_noise(self) -> bool:
        """As `randn` or `rand` makes it."""
        is_uniform = self.is_in_unit_range and abs(self.std - 0.29) < 0.04
        return is_uniform or (self.is_standard and self.std > 0.75)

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
    found = _difference(trained, evaluated, may_be_meant)
    if found is None or _drifts(trained.samples) or _is_fed_back(evaluated.samples):
        return None
    return None if _is_partly_alike(trained, evaluated, found) else found


def _difference(trained: Pool, evaluated: Pool, may_be_meant: bool) -> Mismatch | None:
    if trained.is_two_valued and evaluated.is_two_valued:
        is_scaled = trained.low == evaluated.low == 0 < min(trained.high, evaluated.high)
        ratio = evaluated.high / trained.high if is_scaled else 1
        return Mismatch(ratio) if _apart(ratio) > 100 else None
    if not (trained.size and evaluated.size and trained.std and evaluated.std):
        return None
    ratio = evaluated.size / trained.size
    smaller = evaluated if ratio < 1 else trained
    has_few_dimensions = _has_few_dimensions(trained, evaluated)
    if has_few_dimensions:
        limit = _GROSS_IN_FEW_DIMENSIONS
    else:
        is_scaled = smaller.is_standard or smaller.is_in_unit_range
        limit = _FROM_STANDARD if is_scaled and not may_be_meant else _GROSS
    if _apart(ratio) >= limit and _is_outside(trained.sizes, evaluated.sizes):
        return Mismatch(ratio)
    if not has_few_dimensions and _is_recentred(trained, evaluated, may_be_meant):
        return Mismatch(None)
    if not may_be_meant and _is_standardised_on_one_side(trained, evaluated):
        return Mismatch(None)
    return _odd_feature(trained, evaluated)


def _drifts(samples: Sequence[Sample]) -> bool:
    """Whether the last of them are already on another scale than the first."""
    third = max(len(samples) // 3, 1)
    first, last = Pool(samples[:third]), Pool(samples[-third:])
    return not (first.size and last.size) or _apart(last.size / first.size) > 2


def _is_partly_alike(trained: Pool, evaluated: Pool, found: Mismatch) -> bool:
    """Whether some call of an evaluation is like training, as a sampler's last steps are."""
    calls = [Pool([one]) for one in evaluated.samples if len(one.values) >= _ROWS_FOR_A_CALL]
    if found.feature is not None:
        return False
    if found.ratio is None:
        gap = abs(evaluated.mean - trained.mean) + abs(evaluated.std - trained.std)
        gaps = (abs(call.mean - trained.mean) + abs(call.std - trained.std) for call in calls)
        return any(own < gap / 2 for own in gaps)
    return any(not call.size or _apart(call.size / trained.size) < 2 for call in calls)


def _is_fed_back(samples: Sequence[Sample]) -> bool:
    """Whether each call's input is a small step from the last, as in sampling or a rollout."""
    alike = [one.values for one in samples if one.values.shape == samples[0].values.shape]
    calls = torch.stack(alike[:_STEPS])
    steps = calls.diff(dim=0).square().mean((1, 2))
    if len(steps) < 2 or not steps.all():
        return False
    return float(steps.median()) < 0.5 * float(calls.flatten(0, 1).var(0).mean())


def _has_few_dimensions(trained: Pool, evaluated: Pool) -> bool:
    """Also a series that wanders: its later stretch has a level of its own."""
    if trained.samples[0].values.shape[1] < 3 or trained.within_rows < 0.4:
        return True
    is_shorter = evaluated.std < trained.std and evaluated.within_rows > 1.12 * trained.within_rows
    is_only_moved = trained.is_standard and 0.7 < evaluated.std / trained.std < 1.7
    return trained.within_rows < 0.85 and (is_shorter or is_only_moved)


def _apart(ratio: float) -> float:
    return max(ratio, 1 / ratio)


def _quantiles(values: Tensor, *levels: float) -> Tensor:
    ordered = values.sort(0).values
    return ordered[[round(level * (len(ordered) - 1)) for level in levels]]


def _is_outside(trained: Tensor, evaluated: Tensor) -> bool:
    """Augmentation and noise schedules make training wider than evaluation, yet cover it."""
    low, high = _quantiles(trained, 0.04, 0.96)
    return float(((evaluated < low) | (evaluated > high)).double().mean()) >= _SHARE_OUTSIDE


def _is_recentred(trained: Pool, evaluated: Pool, may_be_meant: bool) -> bool:
    """The same distribution, positive on one side, and moved to below zero on the other."""
    raw, moved = sorted((trained, evaluated), key=lambda pool: -pool.mean / pool.std)
    if min(len(raw.values), len(moved.values)) < _VALUES_FOR_A_SHAPE:
        return False
    stretch = moved.std / raw.std
    zero = moved.mean - stretch * raw.mean
    is_stretched = raw.is_in_unit_range and stretch > 1.7 and zero < -0.3
    is_centred = raw.low >= 0 and abs(moved.mean) < 0.2 * moved.std and not may_be_meant
    # Noise on the training inputs leaves the mean where it was.
    by_chance = 4 * moved.std / math.sqrt(len(moved.values))
    is_shifted = abs(moved.mean - raw.mean) > max(0.3 * raw.std, by_chance)
    is_alike = float((raw.shape - moved.shape).abs().max()) < 0.35
    return moved.low < 0 and (is_stretched or is_centred) and is_shifted and is_alike


def _is_standardised_on_one_side(trained: Pool, evaluated: Pool) -> bool:
    """Feature by feature: small and large ones may even out in a row's magnitude."""
    ours, theirs = trained.by_feature, evaluated.by_feature
    if ours is None or theirs is None or ours.shape[1] != theirs.shape[1]:
        return False
    if ours.shape[1] < 3 or min(len(ours), len(theirs)) < _ROWS_FOR_A_FEATURE:
        return False
    for standard, raw in ((ours, theirs), (theirs, ours)):
        is_standard = (standard.mean(0).abs() < 0.6) & (standard.std(0).log().abs() < 0.5)
        spreads = raw.std(0)
        is_off = (raw.mean(0).abs() > 2.5) | (spreads > 3) | (spreads < 0.12)
        is_off |= (spreads < raw.mean(0) / 3) & (raw.min() >= 0)
        is_off &= spreads > 0
        # Features that are all alike are the steps of a series, which may have a trend.
        is_off &= raw.mean(0).std() + spreads.std() > 0.5 * spreads.median()
        if is_standard.double().mean() >= 0.8 and is_off.double().mean() >= 0.5:
            return True
    return False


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
