"""Small pieces of wording that all findings share."""

import math
from collections.abc import Iterable, Sequence

_UNITS = ("bytes", "kB", "MB", "GB", "TB", "PB", "EB")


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


def count(amount: int, noun: str) -> str:
    plural = f"{noun}es" if noun.endswith(("ch", "ss")) else f"{noun}s"
    return f"{amount} {noun if amount == 1 else plural}"


def listed(items: Iterable[object], most: int = 4, last: str = "and") -> str:
    words = [str(item) for item in items]
    if len(words) > most:
        return f"{', '.join(words[:most])} and {len(words) - most} more"
    return f" {last} ".join(part for part in (", ".join(words[:-1]), *words[-1:]) if part)


def code(text: object) -> str:
    return "`" + str(text).replace("`", "'") + "`"


def codes(items: Iterable[object], most: int = 4) -> str:
    return listed(map(code, items), most)


def shape(sizes: Sequence[int] | None) -> str:
    return "[" + ", ".join(map(str, sizes or ())) + "]"


def size(amount: float) -> str:
    power = min(int(math.log10(max(amount, 1))) // 3, len(_UNITS) - 1)
    return f"{amount / 1000**power:.3g} {_UNITS[power]}"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:] + "."
