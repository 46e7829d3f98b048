"""Tells the numbers that a step's code states from those that it may have read out of a tensor."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from .instructions import Data
from .tape import Call, Tape

_READERS = frozenset({"item", "tolist", "numpy", "float", "int"})
# Up to here, an integer is as likely a dimension or a flag.
_LARGEST_COMMON = 8
_DIGITS_OF_A_SETTING = 3


@dataclass(eq=False)
class Withheld:
    """An argument that a graph's file names and does not show."""

    value: Any


class Screen:
    """The tape does not follow numbers through Python, so this goes by what they look like."""

    def __init__(self, tape: Tape) -> None:
        inner = (
            call for span in tape.functions for call in (*span.forward, *(span.backward or ()))
        )
        readers = [call for call in (*tape.calls, *inner) if call.name in _READERS]
        self._first_read = min((call.index for call in readers), default=None)
        scans = {value.scan for call in readers for value in call.inputs if value.scan}
        self._ranges = {(s.low, s.high) for s in scans if s.low is not None and s.high is not None}
        self._sizes = {size for value in tape.values for size in value.shape or ()}

    def arguments(self, call: Call) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """With a `Withheld` for each such number, and for each `Data`."""
        follows_a_read = self._first_read is not None and call.index >= self._first_read

        def screened(value: Any) -> Any:
            if isinstance(value, Data):
                assert value.value.tensor is not None
                is_list = value.conversion == ".tolist()"
                return Withheld(
                    value.value.tensor.tolist() if is_list else value.value.tensor.numpy()
                )
            if isinstance(value, (tuple, list)):
                return (list if isinstance(value, list) else tuple)(map(screened, value))
            if isinstance(value, slice):
                return slice(*map(bound, (value.start, value.stop, value.step)))
            number = value.item() if isinstance(value, np.number) else value
            if not isinstance(number, (int, float)) or self._is_common(number):
                return number
            # Between modules, the recorder leaves the reads out of the pass.
            is_doubtful = (follows_a_read or call.span is None) and _has_many_digits(number)
            is_read = follows_a_read and any(low <= number <= high for low, high in self._ranges)
            return Withheld(number) if is_read or is_doubtful else number

        def bound(value: Any) -> Any:
            # The tape does not look inside slices, so a tensor there is still a tensor.
            return Withheld(value) if isinstance(value, Tensor) else screened(value)

        return screened(call.args), {name: screened(value) for name, value in call.kwargs.items()}

    def _is_common(self, number: float) -> bool:
        if isinstance(number, float):
            return number in (0, 1, -1) or not abs(number) < 3e38
        return abs(number) <= _LARGEST_COMMON or number in self._sizes


def _has_many_digits(number: float) -> bool:
    if isinstance(number, int):
        return len(int.__repr__(number).strip("-0")) > _DIGITS_OF_A_SETTING
    return float(float.__format__(number, f".{_DIGITS_OF_A_SETTING}g")) != number
