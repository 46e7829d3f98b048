"""Whether an error is about a NaN or Inf, as far as its words and its line show."""

import linecache
import math
import re
from typing import Any

from ..._containment import first_line_of
from ..._values import peek
from ..live_frames import Position, raised_through, variables

_WORDS = re.compile(r"(?i)\b(is)?(nans?|inf)\b|infinit|finite|diverge")


def is_about_non_finite(error: BaseException) -> bool:
    if _WORDS.search(first_line_of(error)):
        return True
    users = [position for position in raised_through(error) if position.is_user]
    return bool(users) and _line_is_about_it(users[-1])


def _line_is_about_it(position: Position) -> bool:
    line = linecache.getline(position.filename, position.line or 0)
    found = variables(position.frame)
    values = [found.get(name) for name in re.findall(r"\w+", line)]
    return bool(_WORDS.search(line)) or any(map(_is_non_finite_number, values))


def _is_non_finite_number(value: Any) -> bool:
    if peek.is_tensor(value) and peek.type_name(value) == "Tensor":
        return value.is_cpu and not value.dim() and not value.isfinite()
    return peek.is_a(value, float) and not math.isfinite(value)
