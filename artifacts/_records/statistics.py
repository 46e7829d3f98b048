"""What is measured of a tensor."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class TensorStatistics:
    """`min`, `max`, `mean` and `std` (as `torch.std`) cover the finite values.

    Where the values cannot be read, these and the counts `nan` and `inf` are None, and `note`
    says why.
    """

    # None for a lazy tensor, and in place of a ragged or symbolic size.
    shape: list[int | None] | None = None
    dtype: str | None = None
    device: str | None = None
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    std: float | None = None
    nan: int | None = None
    inf: int | None = None
    all_zero: bool = False
    note: str | None = None
