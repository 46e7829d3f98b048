"""Follows a broadcast that pairs every row with every other, to see what becomes of the pairs.

Code that means to form pairs tells them apart: it masks them, weighs them with another matrix, or
searches along one side. A mistake treats them all alike, and ends in their mean or sum.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ...._host.sites import Site
from .loss_graph import sample

LOSSES = frozenset(
    {"mse_loss", "l1_loss", "smooth_l1_loss", "huber_loss", "gaussian_nll_loss"}
    | {"poisson_nll_loss", "kl_div"}
)
SUMS = frozenset({"add", "sub", "rsub", "subtract"})
PRODUCTS = frozenset({"mul", "multiply", "div", "rdiv", "truediv", "true_divide", "divide"})
_COPIES = frozenset(
    {"neg", "clone", "contiguous", "detach", "data", "to", "type", "type_as", "cpu", "cuda"}
    | {"float", "double", "half", "bfloat16", "int", "long"}
)
_REDUCTIONS = frozenset({"mean", "sum", "nanmean", "nansum"})
_NORMS = frozenset({"norm", "linalg_norm", "linalg_vector_norm"})
_RESHAPES = frozenset({"view", "reshape", "flatten", "squeeze", "unsqueeze"})
# The mean of these over all pairs is least for one constant prediction, which nobody is after.
_ERRORS = LOSSES | {"pow", "square", "abs", "sqrt"}
# Ranking losses and kernels are made of these, but so are likelihoods and clipped objectives.
_CURVES = frozenset(
    {"exp", "log", "log1p", "cosh", "softplus", "logsigmoid", "log_sigmoid", "sigmoid", "relu"}
    | {"clamp", "clip", "clamp_min", "clamp_max", "min", "max", "minimum", "maximum", "where"}
    | {"lt", "le", "gt", "ge", "eq", "ne", "invert", "sign", "tanh", "reciprocal"}
)
_FEWEST_ROWS_FOR_A_RANK = 6
_ROWS_FOR_A_RANK = 32


class Spread(NamedTuple):
    """The call that made the pairs."""

    site: Site | None
    function: str
    first: tuple[int, ...]
    second: tuple[int, ...]
    result: tuple[int, ...]
    # An operand was given an extra dimension, as one does to form pairs.
    is_shaped: bool
    # The operands are a prediction and something else, in a call that the user wrote.
    is_metric: bool


@dataclass(eq=False)
class Intent:
    """Shared by all tensors that come from one broadcast."""

    tells_pairs_apart: bool = False


@dataclass(frozen=True)
class Pairs:
    spread: Spread
    intent: Intent
    # Until then, the mean over the pairs is the mean over the rows.
    interacts: bool
    # False for a sum or difference of two predictions, which a ranking loss has too.
    has_target: bool
    is_plain: bool = True
    is_partly_reduced: bool = False

    @property
    def is_mistake(self) -> bool:
        """For a tensor with one value left."""
        is_suspect = self.interacts and self.has_target and not self.intent.tells_pairs_apart
        return is_suspect and (self.is_plain or not self.spread.is_shaped)


def pairs_after(
    name: str, known: list[Pairs], others: list[Tensor], result: Tensor
) -> Pairs | None:
    """For a call that got tensors of pairs, and others. None if it does not treat all alike."""
    pairs = known[0]
    for more in known[1:]:
        pairs = replace(
            pairs,
            interacts=pairs.interacts or more.interacts,
            has_target=pairs.has_target or more.has_target,
            is_plain=pairs.is_plain and more.is_plain and not more.intent.tells_pairs_apart,
            is_partly_reduced=pairs.is_partly_reduced or more.is_partly_reduced,
        )
    count = math.prod(pairs.spread.result)
    is_whole = result.numel() == count
    if name in _NORMS and result.numel() == 1 and not pairs.is_partly_reduced:
        return replace(pairs, interacts=True)
    if name in _COPIES or name in _RESHAPES:
        return pairs if is_whole else replace(pairs, is_partly_reduced=True)
    if name in _REDUCTIONS:
        if is_whole or result.numel() == 1:
            return pairs
        return replace(pairs, is_plain=False, is_partly_reduced=True)
    is_arithmetic = name in SUMS or name in PRODUCTS
    if pairs.is_partly_reduced:
        return pairs if is_arithmetic or name == "sqrt" else None
    rows = [other for other in others if other.numel() > 1]
    if any(row.numel() == count for row in rows) or not (is_whole or name in LOSSES):
        return None
    if not (is_arithmetic or name in _ERRORS or name in _CURVES):
        return None
    is_linear = name in SUMS or (name in PRODUCTS and not rows and len(known) == 1)
    meets_target = name not in PRODUCTS and any(not row.requires_grad for row in rows)
    return replace(
        pairs,
        interacts=pairs.interacts or not is_linear,
        has_target=pairs.has_target or meets_target,
        is_plain=pairs.is_plain and name not in _CURVES,
    )


def before_expansion(tensor: Tensor) -> Tensor:
    """Without what `broadcast_tensors` repeated, and without the dimensions that it put first."""
    while tensor.dim() and tensor.stride(0) == 0 and tensor.shape[0]:
        tensor = tensor[0]
    return tensor[tuple(slice(0, None if stride else 1) for stride in tensor.stride())]


def spread_shape(first: Tensor, second: Tensor) -> tuple[int, ...] | None:
    """What two tensors of equally many values broadcast to, if that has more."""
    rank = max(first.dim(), second.dim())
    padded = [(1,) * (rank - tensor.dim()) + tuple(tensor.shape) for tensor in (first, second)]
    if padded[0] == padded[1] or not 1 < first.numel() == second.numel():
        return None
    if any(a != b and 1 not in (a, b) for a, b in zip(*padded, strict=True)):
        return None
    return tuple(map(max, *padded))


def spread_earlier(first: Tensor, second: Tensor) -> tuple[int, ...] | None:
    """The shape of a square beside a prediction, if its values are those of a column and a row."""
    vector, square = sorted((first, second), key=Tensor.numel)
    rows = vector.numel()
    if rows < _FEWEST_ROWS_FOR_A_RANK or square.shape != (rows, rows) or square.requires_grad:
        return None
    if not vector.requires_grad or vector.shape not in ((rows,), (rows, 1)):
        return None
    corner = sample(square[:_ROWS_FOR_A_RANK, :_ROWS_FOR_A_RANK])
    if not corner.isfinite().all() or len(corner.unique()) <= len(corner):
        return None
    if torch.allclose(corner.abs(), corner.T.abs()):  # Some values paired with themselves.
        return None
    strengths = torch.linalg.svdvals(corner)
    return (rows, rows) if strengths[2] < 1e-5 * strengths[0] else None
