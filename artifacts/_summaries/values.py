"""Bounded summaries of any value, with no tensor elements and no secrets in them.

Containers and objects are read from their storage. An object's own `repr` is used only when all
that it holds is small and harmless, since nothing says what a `repr` prints.
"""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

from .._records.values import ValueSummary
from .._values import peek
from .._values.redaction.clipping import MAX_TEXT, REDACTION_MARGIN, clip
from .._values.redaction.keys import Suspicion, holds_secret, suspicion, suspicion_of_pair
from .._values.redaction.redactor import Redactor
from .._values.text import one_line, shorten, without_addresses
from .arrays import ReadStatistics, is_array, summarize_array
from .contents import (
    Contents,
    container_contents,
    has_own_repr,
    is_environment,
    is_harmless,
    object_contents,
    stored_value,
)

MAX_DEPTH = 2
MAX_VALUES = 60

_PRINTED_ARRAY = re.compile(r"\b(tensor|array)\(.*", re.DOTALL | re.IGNORECASE)


def summarize(
    value: object,
    redactor: Redactor,
    *,
    name: str = "",
    tensor_statistics: ReadStatistics | None = None,
    call_repr: Callable[[object], str] = repr,
) -> ValueSummary:
    """Describe a value. Text under a `name` that suggests a secret is hidden.

    `call_repr` is the only way in which the value's own code runs: put a time limit there.
    """
    summary = _Summarizer(redactor, tensor_statistics, call_repr).summarize(
        value, 0, suspicion(name)
    )
    summary.name = name
    return summary


@dataclass
class _Summarizer:
    redactor: Redactor
    tensor_statistics: ReadStatistics | None
    call_repr: Callable[[object], str]
    values_left: int = MAX_VALUES

    def summarize(self, value: Any, depth: int, secret: Suspicion) -> ValueSummary:
        self.values_left -= 1
        if is_array(value):
            summary = summarize_array(value, self.tensor_statistics)
        else:
            summary = self._describe(value, depth, secret)
        summary.type = peek.type_name(value)
        summary.text = shorten(one_line(summary.text), MAX_TEXT)
        return summary

    def _describe(self, value: Any, depth: int, secret: Suspicion) -> ValueSummary:
        if peek.is_a(value, str, bytes, bytearray):
            return self._text(value, secret)
        if secret is Suspicion.CERTAIN and type(value) is int and 1000 <= value < 10**100:
            return ValueSummary(text=self.redactor.hide(str(value)))
        if scalar := _scalar(value):
            return scalar
        if (text := self._by_name(value)) is not None:
            return ValueSummary(text=text)
        contents = container_contents(value)
        if contents is None:
            if secret is not Suspicion.CERTAIN and has_own_repr(value) and is_harmless(value):
                return ValueSummary(text=self._repr(value))
            contents = object_contents(value)
        return self._unpack(value, contents, depth, secret)

    def _text(self, value: Any, secret: Suspicion) -> ValueSummary:
        if not peek.is_a(value, str):
            # Raw bytes may be a tensor's storage or a key.
            size = (bytes if peek.is_a(value, bytes) else bytearray).__len__(value)
            return ValueSummary(text=f"<{size:,} bytes>", length=size)
        length = str.__len__(value)
        start = str.__getitem__(value, slice(REDACTION_MARGIN))
        if holds_secret(secret, start):
            return ValueSummary(text=self.redactor.hide(start))
        return ValueSummary(text=repr(clip(value, self.redactor, MAX_TEXT - 2)), length=length)

    def _by_name(self, value: Any) -> str | None:
        """Values that are named rather than opened."""
        if peek.is_a(value, type):
            return f"<class {peek.class_name(value)}>"
        if peek.is_a(value, ModuleType):
            name = peek.attributes(value).get("__name__")
            return f"<module {name}>" if type(name) is str else "<module>"
        if type(value) is MethodType:
            # A bound method's repr includes its owner's.
            return self._by_name(value.__func__)
        if peek.is_a(value, FunctionType, BuiltinFunctionType):
            return f"<function {value.__qualname__}>"
        if is_environment(value):
            return "<environment variables>"
        if peek.is_a(value, Enum):
            return f"{peek.type_name(value)}.{peek.attributes(value).get('_name_')}"
        if peek.is_a(value, PurePath):
            return self._repr(value)
        is_iterator = peek.class_attribute(type(value), "__next__") is not None
        if is_iterator and type(value) is not io.TextIOWrapper:
            return f"<{peek.type_name(value)}>"
        return None

    def _repr(self, value: object) -> str:
        try:
            text = self.call_repr(value)
        except (Exception, SystemExit) as error:
            problem = "timed out" if type(error) is TimeoutError else "raised"
            detail = "" if type(error) is TimeoutError else f" {peek.type_name(error)}"
            return f"<{peek.type_name(value)}: repr {problem}{detail}>"
        text = clip(text, self.redactor, 2 * MAX_TEXT)
        # The object holds no array, but its repr may still fetch one from elsewhere.
        return " ".join(without_addresses(_PRINTED_ARRAY.sub(r"\1(…)", text)).split())

    def _unpack(
        self, value: object, contents: Contents, depth: int, secret: Suspicion
    ) -> ValueSummary:
        items: list[ValueSummary] = []
        parts = []
        for key, entry in contents.entries if depth < MAX_DEPTH else ():
            if self.values_left <= 0:
                break
            name = self._key(key)
            own = suspicion(key) if type(key) is str else Suspicion.NONE
            if items:
                own = max(own, _suspicion_as_pair(contents, is_listed=depth > 0))
            hidden = secret if secret is Suspicion.CERTAIN else own
            item = self.summarize(stored_value(entry), depth + 1, hidden)
            item.name = name
            items.append(item)
            label = "" if contents.separator is None else name + contents.separator
            parts.append(label + item.text)
        if (left_out := contents.length - len(items)) > 0:
            parts.append(f"… {left_out:,} {'more' if items else 'in all'}")
        text = contents.brackets[0] + ", ".join(parts) + contents.brackets[1]
        if not contents.sized and not parts:
            text = f"<{peek.type_name(value)}>"
        elif not any(type(value) is plain for plain in (list, tuple, dict)):
            text = peek.type_name(value) + text
        summary = ValueSummary(text=text)
        # Not passed, which would keep their keys in the JSON even when they are empty.
        summary.length, summary.items = contents.length if contents.sized else None, items
        return summary

    def _key(self, key: object) -> str:
        if peek.is_a(key, str):
            return one_line(clip(key, self.redactor, 60))  # type: ignore[arg-type]
        plain = _Summarizer(self.redactor, None, self.call_repr, values_left=4)
        return shorten(plain.summarize(key, MAX_DEPTH - 1, Suspicion.NONE).text, 60)


def _suspicion_as_pair(contents: Contents, *, is_listed: bool) -> Suspicion:
    """Of the second entry in ("api_key", x) or Header(name="api_key", value=x)."""
    if contents.length != 2 or len(contents.entries) != 2:
        return Suspicion.NONE
    (_, name), (field, value) = contents.entries
    is_pair = contents.separator is None or (type(field) is str and field == "value")
    if not is_pair:
        return Suspicion.NONE
    return suspicion_of_pair(stored_value(name), stored_value(value), is_listed=is_listed)


def _scalar(value: Any) -> ValueSummary | None:
    if value is None:
        return ValueSummary(text="None")
    if peek.is_numpy_scalar(value) and value.dtype.kind in "biuf":
        value = {"b": bool, "f": float}.get(value.dtype.kind, int)(value)
    if type(value) is int and value.bit_length() > 128:
        return ValueSummary(text=f"<integer of {value.bit_length():,} bits>")
    if any(type(value) is plain for plain in (bool, int, float)):
        return ValueSummary(text=repr(value), value=value)
    return None
