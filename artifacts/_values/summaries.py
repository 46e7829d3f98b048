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

from . import peek
from .array_summaries import TensorStatistics, is_array, summarize_array
from .contents import (
    Contents,
    container_contents,
    has_own_repr,
    is_environment,
    is_harmless,
    object_contents,
    stored_value,
)
from .redaction.keys import Suspicion, holds_secret, suspicion, suspicion_of_pair
from .redaction.redactor import MARKER, Redactor
from .text import one_line, shorten, without_addresses

Summary = dict[str, Any]

MAX_TEXT = 200
MAX_DEPTH = 2
MAX_VALUES = 60
# Text is redacted this far past the cut, so that a secret that straddles the cut is seen whole.
REDACTION_MARGIN = 8192

_PRINTED_ARRAY = re.compile(r"\b(tensor|array)\(.*", re.DOTALL | re.IGNORECASE)


def summarize(
    value: object,
    redactor: Redactor,
    *,
    name: str | None = None,
    tensor_statistics: TensorStatistics | None = None,
    call_repr: Callable[[object], str] = repr,
) -> Summary:
    """Describe a value in plain data. Text under a `name` that suggests a secret is hidden.

    `call_repr` is the only way in which the value's own code runs: put a time limit there.
    """
    secret = suspicion(name or "")
    return _Summarizer(redactor, tensor_statistics, call_repr).summarize(value, 0, secret)


def clip(text: str, redactor: Redactor, limit: int = MAX_TEXT) -> str:
    """Redact, then cut to `limit` characters, at a cost that does not grow with the text."""
    window = str.__getitem__(text, slice(limit + REDACTION_MARGIN))
    clean = redactor.text(window)
    if len(window) < str.__len__(text):
        # The window's own end may cut a secret, and redaction may have moved that end into view.
        clean = clean[: max(len(clean) - REDACTION_MARGIN // 2, len(MARKER))] + "…"
    return shorten(clean, limit)


def redact_keeping_ends(text: str, redactor: Redactor, limit: int) -> str:
    """Redact a text that is too long, and keep both its ends: the failure is at the far one."""
    if len(text) > limit:
        text = redactor.text(text)
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]} [... {len(text) - 2 * half:,} characters left out ...] {text[-half:]}"


@dataclass
class _Summarizer:
    redactor: Redactor
    tensor_statistics: TensorStatistics | None
    call_repr: Callable[[object], str]
    values_left: int = MAX_VALUES

    def summarize(self, value: Any, depth: int, secret: Suspicion) -> Summary:
        self.values_left -= 1
        if is_array(value):
            summary = summarize_array(value, self.tensor_statistics)
        else:
            summary = {"type": peek.type_name(value), **self._describe(value, depth, secret)}
        summary["text"] = shorten(one_line(summary["text"]), MAX_TEXT)
        return summary

    def _describe(self, value: Any, depth: int, secret: Suspicion) -> Summary:
        if peek.is_a(value, str, bytes, bytearray):
            return self._text(value, secret)
        if secret is Suspicion.CERTAIN and type(value) is int and 1000 <= value < 10**100:
            return {"text": self.redactor.hide(str(value))}
        if (known := _scalar(value) or self._by_name(value)) is not None:
            return known
        contents = container_contents(value)
        if contents is None:
            if secret is not Suspicion.CERTAIN and has_own_repr(value) and is_harmless(value):
                return {"text": self._repr(value)}
            contents = object_contents(value)
        return self._unpack(value, contents, depth, secret)

    def _text(self, value: Any, secret: Suspicion) -> Summary:
        if not peek.is_a(value, str):
            # Raw bytes may be a tensor's storage or a key.
            size = (bytes if peek.is_a(value, bytes) else bytearray).__len__(value)
            return {"text": f"<{size:,} bytes>", "length": size}
        length = str.__len__(value)
        start = str.__getitem__(value, slice(REDACTION_MARGIN))
        if holds_secret(secret, start):
            return {"text": self.redactor.hide(start)}
        return {"text": repr(clip(value, self.redactor, MAX_TEXT - 2)), "length": length}

    def _by_name(self, value: Any) -> Summary | None:
        """Values that are named rather than opened."""
        if peek.is_a(value, type):
            return {"text": f"<class {peek.class_name(value)}>"}
        if peek.is_a(value, ModuleType):
            name = peek.attributes(value).get("__name__")
            return {"text": f"<module {name}>" if type(name) is str else "<module>"}
        if type(value) is MethodType:
            # A bound method's repr includes its owner's.
            return self._by_name(value.__func__)
        if peek.is_a(value, FunctionType, BuiltinFunctionType):
            return {"text": f"<function {value.__qualname__}>"}
        if is_environment(value):
            return {"text": "<environment variables>"}
        if peek.is_a(value, Enum):
            return {"text": f"{peek.type_name(value)}.{peek.attributes(value).get('_name_')}"}
        if peek.is_a(value, PurePath):
            return {"text": self._repr(value)}
        is_iterator = peek.class_attribute(type(value), "__next__") is not None
        if is_iterator and type(value) is not io.TextIOWrapper:
            return {"text": f"<{peek.type_name(value)}>"}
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

    def _unpack(self, value: object, contents: Contents, depth: int, secret: Suspicion) -> Summary:
        items: list[Summary] = []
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
            items.append({"name": name, **item})
            label = "" if contents.separator is None else name + contents.separator
            parts.append(label + item["text"])
        if (left_out := contents.length - len(items)) > 0:
            parts.append(f"… {left_out:,} {'more' if items else 'in all'}")
        text = contents.brackets[0] + ", ".join(parts) + contents.brackets[1]
        if not contents.sized and not parts:
            text = f"<{peek.type_name(value)}>"
        elif not any(type(value) is plain for plain in (list, tuple, dict)):
            text = peek.type_name(value) + text
        summary: Summary = {"text": text}
        if contents.sized:
            summary["length"] = contents.length
        if items:
            summary["items"] = items
        return summary

    def _key(self, key: object) -> str:
        if peek.is_a(key, str):
            return one_line(clip(key, self.redactor, 60))  # type: ignore[arg-type]
        plain = _Summarizer(self.redactor, None, self.call_repr, values_left=4)
        return shorten(plain.summarize(key, MAX_DEPTH - 1, Suspicion.NONE)["text"], 60)


def _suspicion_as_pair(contents: Contents, *, is_listed: bool) -> Suspicion:
    """Of the second entry in ("api_key", x) or Header(name="api_key", value=x)."""
    if contents.length != 2 or len(contents.entries) != 2:
        return Suspicion.NONE
    (_, name), (field, value) = contents.entries
    is_pair = contents.separator is None or (type(field) is str and field == "value")
    if not is_pair:
        return Suspicion.NONE
    return suspicion_of_pair(stored_value(name), stored_value(value), is_listed=is_listed)


def _scalar(value: Any) -> Summary | None:
    if value is None:
        return {"text": "None"}
    if peek.is_numpy_scalar(value) and value.dtype.kind in "biuf":
        value = {"b": bool, "f": float}.get(value.dtype.kind, int)(value)
    if type(value) is int and value.bit_length() > 128:
        return {"text": f"<integer of {value.bit_length():,} bits>"}
    if any(type(value) is plain for plain in (bool, int, float)):
        return {"text": repr(value), "value": value}
    return None
