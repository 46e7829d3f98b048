"""Small pieces of wording that all findings share."""

import math
from collections.abc import Iterable
from functools import partial

from .._values.text import format_shape, format_size, plural
from .._values.text import listed as listed

count = partial(plural, grouped=False)
shape = format_shape
size = partial(format_size, prose=True)


def number(value: float | None) -> str:
    if value is None:
        return "unknown"
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    if value == int(value) and abs(value) < 1e7:
        return str(int(value))
    return f"{value:.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.4g}"


def span(low: float | None, high: float | None) -> str:
    return number(low) if low == high else f"{number(low)} to {number(high)}"


def code(text: object) -> str:
    return "`" + str(text).replace("`", "'") + "`"


def codes(items: Iterable[object], most: int = 4) -> str:
    return listed(map(code, items), most)


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + "."
