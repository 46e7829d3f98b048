"""The rows of the parameter table."""

import math
from collections import Counter
from dataclasses import dataclass
from html import escape

from markupsafe import Markup

from .._records.parameters import Parameter, Parameters, Status
from . import wording

PAGE_SIZE = 200
# The characters of all rows together; about 14,000 rows.
_ROOM = 3_000_000
_BAD = frozenset({"nan", "inf", "gradient-nan", "gradient-inf"})
_ODD = frozenset({"not-in-optimizer", "not-in-model", "no-gradient", "meta", "lazy"})
_MAX_STATUSES = 20


@dataclass(frozen=True)
class ParameterTable:
    rows: list[Markup]
    total: int
    # Each status with its count and tone, commonest first.
    statuses: list[tuple[Status, int, str]]
    # Why tensors have no statistics, and how many each reason covers.
    unread: list[tuple[str, int]]


def parameter_table(section: Parameters) -> ParameterTable:
    """Tensors with a problem come first, so that they are seen and never among those cut."""
    tensors = sorted(
        section.parameters,
        key=lambda tensor: (_BAD.isdisjoint(tensor.status), _ODD.isdisjoint(tensor.status)),
    )
    rows, room = [], _ROOM
    for tensor in tensors:
        rows.append(_row(tensor))
        room -= len(rows[-1])
        if room < 0:
            break
    counts = Counter(status for tensor in tensors for status in tensor.status)
    statuses = [(name, n, _tone(name)) for name, n in counts.most_common(_MAX_STATUSES)]
    unread = Counter(tensor.note for tensor in tensors if tensor.nan is None and tensor.note)
    return ParameterTable(rows, len(tensors), statuses, unread.most_common(3))


def _tone(status: str) -> str:
    return "bad" if status in _BAD else "warn" if status in _ODD else ""


def _row(tensor: Parameter) -> Markup:
    # Built here and without end tags, because a template takes several times as long, and there
    # may be 10,000 rows.
    name = escape(wording.clip(tensor.name, 300))
    if tensor.tied_to:
        name += f"<small> = {escape(wording.clip(tensor.tied_to, 300))}</small>"
    statuses = " ".join(
        f'<i class="{_tone(status)}">{status}</i>' if _tone(status) else f"<i>{escape(status)}</i>"
        for status in tensor.status[:_MAX_STATUSES]
    )
    numbers = (tensor.min, tensor.max, tensor.mean, tensor.std, _largest_gradient(tensor))
    cells = (
        name,
        statuses,
        escape(wording.shape(tensor.shape)),
        escape(_dtype_and_device(tensor)),
        *map(wording.number, numbers),
        str(tensor.nan or ""),
        str(tensor.inf or ""),
    )
    return Markup("<tr><td>" + "<td>".join(cells))


def _dtype_and_device(tensor: Parameter) -> str:
    dtype = tensor.dtype or ""
    return f"{dtype} {tensor.device}" if tensor.device and tensor.device != "cpu" else dtype


def _largest_gradient(tensor: Parameter) -> float | None:
    gradient = tensor.grad
    if gradient is None:
        return None
    if gradient.nan or gradient.inf:
        return math.nan if gradient.nan else math.inf
    return max((abs(end) for end in (gradient.min, gradient.max) if end is not None), default=None)
