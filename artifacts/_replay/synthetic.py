"""Made-up tensors. Shapes, dtypes and rounded ranges carry over, and nothing else."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context

import torch

from .._containment import Unavailable
from .._playback.scan import Scan
from .._playback.tape import Value
from .expressions import number
from .scripts import stored_shape, with_layout

# From the plainest up. The last three fill a first row with one end of the range, or with zeros.
PLAIN, RANGED, STRIDED, LOW, HIGH, ZERO = FILLINGS = (
    "plain",
    "ranged",
    "strided",
    "low",
    "high",
    "zero",
)
_DIGITS = 2


def made_up(name: str, value: Value, filling: str) -> tuple[list[str], str]:
    """Statements to run first, and then the expression for the tensor."""
    if value.shape is None:
        raise Unavailable("a lazy or nested tensor cannot be made up")
    # An expanded view may be astronomically large.
    is_expanded = stored_shape(value) != value.shape and math.prod(value.shape) > 2**24
    has_layout = filling == STRIDED or is_expanded
    shape = stored_shape(value) if has_layout else value.shape
    planted: list[tuple[str, str]]
    if filling == PLAIN or value.scan is None:
        source, planted = _plain(shape, value), []
    elif value.dtype.is_floating_point:
        source, planted = _floats(shape, value.dtype, value.scan, filling)
    else:
        source, planted = _integers(shape, value.dtype, value.scan, filling)
    if value.dtype is torch.bool and filling in (LOW, HIGH):
        source, planted = (
            f"torch.rand({_size(shape)}).lt(0.5)",
            [(_row(shape), str(filling == HIGH))],
        )
    lines = []
    if planted:
        lines = [f"{name} = {source}", *(f"{name}{where} = {what}" for where, what in planted)]
        source = name
    return lines, with_layout(source, value) if has_layout else source


def _plain(shape: list[int], value: Value) -> str:
    dtype = value.dtype
    if dtype.is_complex or (dtype.is_floating_point and dtype.itemsize > 1):
        return f"torch.randn({_size(shape)}{_dtype(dtype)})"
    return f"torch.{'ones' if dtype is torch.bool else 'zeros'}({_size(shape)}{_dtype(dtype)})"


def _floats(
    shape: list[int], dtype: torch.dtype, scan: Scan, filling: str
) -> tuple[str, list[tuple[str, str]]]:
    largest = torch.finfo(dtype).max
    low = max(rounded(scan.low or 0.0, ROUND_FLOOR), -largest)
    high = min(rounded(scan.high or 0.0, ROUND_CEILING), largest)
    if low == high:
        source = f"torch.full({_size(shape, packed=True)}, {low}{_dtype(dtype)})"
    else:
        # The width of the range must not overflow either.
        shrink = 2 if high - low > largest else 1
        source = f"torch.empty({_size(shape)}{_dtype(dtype)})"
        source += f".uniform_({low / shrink}, {high / shrink})"
    odd = [(scan.nan, math.nan), (scan.plus_inf, math.inf), (scan.minus_inf, -math.inf)]
    present = [special for count, special in odd if count]
    if present:
        where = _row(shape) if filling in (LOW, HIGH, ZERO) else _first(shape)
        return source, [(where, number(present[-1] if filling == LOW else present[0]))]
    row = {LOW: low, HIGH: high, ZERO: 0.0 if low <= 0 <= high else None}.get(filling)
    return source, [] if row is None or low == high else [(_row(shape), number(row))]


def _integers(
    shape: list[int], dtype: torch.dtype, scan: Scan, filling: str
) -> tuple[str, list[tuple[str, str]]]:
    low, high = int(scan.low or 0), int(scan.high or 0)
    usual = {LOW: low, HIGH: high}.get(filling, min(max(low, 0), high))
    source = f"torch.full({_size(shape, packed=True)}, {usual}{_dtype(dtype, torch.int64)})"
    if filling in (LOW, HIGH, ZERO):
        return source, []
    # The highest first, since sequence lengths have to descend.
    ends = [(_first(shape), high), (_first(shape).replace("0", "-1"), low)]
    return source, [(where, str(end)) for where, end in ends if end != usual]


def rounded(value: float, direction: str = ROUND_CEILING) -> float:
    return float(Context(prec=_DIGITS, rounding=direction).create_decimal(repr(float(value))))


def _size(shape: list[int], *, packed: bool = False) -> str:
    return str(tuple(shape)) if packed or not shape else ", ".join(map(str, shape))


def _dtype(dtype: torch.dtype, default: torch.dtype | None = None) -> str:
    return "" if dtype is (default or torch.get_default_dtype()) else f", dtype={dtype}"


def _first(shape: list[int]) -> str:
    return f"[{', '.join('0' for _ in shape) or '...'}]"


def _row(shape: list[int]) -> str:
    return "[0]" if len(shape) > 1 else "[...]"
