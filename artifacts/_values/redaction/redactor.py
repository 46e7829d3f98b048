"""Removes secrets from text and plain data on their way into a bundle."""

import json
import os
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from urllib.parse import quote

from ...errors import ArtifactsError
from ..jsonform import TOO_DEEP, WRITTEN_DEPTH
from ..patches import FileChange, parse_patch
from .arguments import find_in_arguments, may_hold_secret
from .credential_files import is_credential_file
from .finders import find_by_format, find_by_name, is_python
from .homes import ends_another_path, home_patterns
from .keys import (
    MARKER,
    STEMS,
    Suspicion,
    holds_secret,
    is_secret,
    is_secret_key,
    suspicion_of_field,
    suspicion_of_pair,
)
from .likeness import is_harmless
from .patch_lines import redact_change
from .patterns import SHAPES, SHORTEST_SHAPE, find_private_keys
from .python.literals import values_in_project
from .python.syntax import Pieces, parsing_again
from .spans import Found, blank, in_order, is_blank
from .urls import find_in_urls

__all__ = ["MARKER", "Redactor", "is_secret", "is_secret_key"]

# A shorter value, such as the "1" of HF_HUB_DISABLE_IMPLICIT_TOKEN, turns up in innocent text.
MIN_KNOWN_LENGTH = 8
# Each known value costs a pass over all text, so text alone may not teach us without end.
_MAX_KNOWN_FROM_TEXT = 256
_BY_KEY = "value of a secret key"
_FROM_ENVIRONMENT = "secret environment variable"
_FROM_CREDENTIALS = "value in a credential file"
_IN_PATCH = "secret in a patch"
_IN_URL = "URL token"
# Such a value is removed too, where it is a whole word.
_SHORT_BUT_DISTINCT = re.compile(r"(?=.*[A-Za-z])(?=.*\d)\S{6,7}")
_COMMON_WORDS = frozenset(
    {*STEMS, "password", "passphrase", "credentials", "disabled", "required", "optional"}
)
_FIELD_NAME = re.compile(r"[a-z_]{1,16}")
# Stands for the key above an item of a list.
_IN_LIST = "[]"

Progress = tuple[dict[str, str], Counter[str]]


class Redactor:
    """Every method is idempotent, and keeps the number of lines of a secret found in text."""

    def __init__(self, extra_patterns: Iterable[str | re.Pattern[str]] = ()) -> None:
        self._extra = compile_patterns(extra_patterns)
        self._homes = home_patterns()
        self._counts: Counter[str] = Counter()
        # Secret -> kind, in the order learned.
        self._known: dict[str, str] = {}
        self._longest_first: list[str] = []
        for name, value in os.environ.items():
            if is_secret(name, value) and not (os.path.isabs(value) and os.path.exists(value)):
                self._remember(value, _FROM_ENVIRONMENT)

    def text(self, text: str, *, python: bool = False) -> str:
        """`python` says that the text is Python source. If it parses, so does the result."""
        original, known_before = text, len(self._known)
        if not python:
            text = self.known_values(text)
        if len(text) >= SHORTEST_SHAPE:
            by_key = self._by_name(self._private_keys(text), python)
            text = self._shapes(by_key)
            if text != by_key:  # A token may have run into the key after it.
                text = self._by_name(text, python)
        if python or len(self._known) > known_before:
            text = self.known_values(text)
        for pattern in self._extra:
            text = MARKER.join(pattern.sub(self._custom, piece) for piece in text.split(MARKER))
        for home, pattern in self._homes:
            if home in text:
                text = pattern.sub(self._home, text)
        return parsing_again(original, text) if python and text != original else text

    def file(self, path: str, text: str) -> str:
        """Text whose file name tells what it is, such as Python source or a `.netrc`."""
        if path.endswith((".patch", ".diff")):
            return self.patch(text)
        found = find_by_format(path, text)
        kind = _FROM_CREDENTIALS if is_credential_file(path) else _BY_KEY
        return self.text(self._without(text, found, kind), python=is_python(path))

    def patch(self, text: str, whole_files: Mapping[str, FileChange] | None = None) -> str:
        """Each version of each file is redacted as that file. `whole_files` show all its lines."""
        preamble, changes = parse_patch(text)
        redacted = [self.text(preamble)]
        for change in changes:
            # A patch inside a patch is plain text here.
            path = change.path.removesuffix(".patch").removesuffix(".diff")
            with self._uncounted():
                whole = (whole_files or {}).get(change.path, change)
                shown = redact_change(change, whole, partial(self.file, path), self.text)
            if added := shown.count(MARKER) - change.text.count(MARKER):
                self._counts[_IN_PATCH] += max(added, 1)
            redacted.append(shown)
        return self.known_values("".join(redacted))

    def data(self, data: Any) -> Any:
        """A copy of plain data, redacted by key and as text."""
        known_before = len(self._known)
        data = self._walk(data, Suspicion.NONE, 0, set())
        # A secret met late may also stand, without its key, earlier in the data.
        if len(self._known) > known_before:
            data = self._walk(data, Suspicion.NONE, 0, set())
        return data

    def argv(self, arguments: Sequence[str]) -> list[str]:
        return [self.text(word) for word in self._arguments(arguments, is_command=True)]

    def shell_line(self, command: str) -> str:
        """Word by word, which finds more. As it was typed, if that hides the same."""
        # A word may be a command too, as after `bash -c`.
        inner = [self.shell_line(w) if " " in w else w for w in _words(command)]
        hidden = self.argv(inner)
        as_typed = self.text(command)
        return as_typed if _words(as_typed) == hidden else shlex.join(hidden)

    def learn(self, data: Any) -> None:
        """Remember the secrets in plain data or text, to remove them wherever they turn up."""
        with self._uncounted():
            self._walk(data, Suspicion.NONE, 0, set())

    def learn_file(self, path: str, text: str) -> None:
        with self._uncounted():
            self.file(path, text)

    def would_hide(self, path: str, text: str) -> bool:
        """Whether the file holds a secret."""
        with self._uncounted():
            return self.file(path, text).count("REDACTED") > text.count("REDACTED")

    def learn_across(self, sources: Mapping[str, str]) -> None:
        """Of Python files by their paths: a constant of one may be a secret in another."""
        for value in values_in_project(sources):
            self._remember_from_text(value, _BY_KEY)

    def hide(self, value: str) -> str:
        if value != MARKER:
            self._counts[_BY_KEY] += 1
            self._remember(value, _BY_KEY)
        return MARKER

    def report(self) -> list[dict[str, Any]]:
        return [{"kind": kind, "count": count} for kind, count in sorted(self._counts.items())]

    def hand_over(self) -> Progress:
        """For a forked copy: what it knows, and what it has counted since the last call."""
        counts, self._counts = self._counts, Counter()
        return dict(self._known), counts

    def take_over(self, progress: Progress) -> None:
        known, counts = progress
        self._known = {**self._known, **known}
        self._longest_first = sorted(self._known, key=len, reverse=True)
        self._counts += counts

    @property
    def known(self) -> list[str]:
        """The secrets met so far, oldest first, each in every spelling that is looked for."""
        return list(self._known)

    def known_values(self, text: str) -> str:
        """Remove only the secrets that were met before."""
        for value in self._longest_first:
            if value not in text:
                continue
            if len(value) < MIN_KNOWN_LENGTH:
                text, count = re.subn(_as_whole_word(value), MARKER, text)
                self._counts += Counter({self._known[value]: count})
            else:
                self._counts[self._known[value]] += text.count(value)
                text = text.replace(value, MARKER + "\n" * value.count("\n"))
        return text

    def _remember(self, value: str, kind: str) -> None:
        value = value.strip()
        is_distinct = len(value) >= MIN_KNOWN_LENGTH or (
            kind != _FROM_ENVIRONMENT and _SHORT_BUT_DISTINCT.fullmatch(value)
        )
        if not is_distinct or value in self._known or value.lower() in _COMMON_WORDS:
            return
        names_a_variable = re.fullmatch(r"[A-Z]+(_[A-Z]+)+", value) and is_secret_key(value)
        if value in MARKER or MARKER in value or (names_a_variable and kind == _BY_KEY):
            return
        spellings = [
            value,
            repr(value)[1:-1],
            json.dumps(value)[1:-1],
            quote(value, safe="", errors="replace"),
            *(line.strip() for line in value.splitlines() if len(line.strip()) >= 32),
        ]
        self._known.update(dict.fromkeys(spellings, kind))
        self._longest_first = sorted(self._known, key=len, reverse=True)

    def _remember_from_text(self, value: str, kind: str) -> None:
        if len(self._known) < _MAX_KNOWN_FROM_TEXT:
            self._remember(value, kind)

    def _private_keys(self, text: str) -> str:
        if "PRIVATE KEY" not in text:
            return text
        spans = list(find_private_keys(text))
        if spans:
            self._counts["private key"] += len(spans)
        return blank(text, spans)

    @contextmanager
    def _uncounted(self) -> Iterator[None]:
        counts = self._counts.copy()
        try:
            yield
        finally:
            self._counts = counts

    def _arguments(self, arguments: Sequence[str], *, is_command: bool) -> list[str]:
        words = list(arguments)
        found = sorted(find_in_arguments(arguments, is_command=is_command), reverse=True)
        # Of each word, the secret that starts first.
        for index, (start, end) in {index: span for index, *span in found}.items():
            word = words[index]
            words[index] = word[:start] + self.hide(word[start:end]) + word[end:]
        return words

    def _by_name(self, text: str, python: bool) -> str:
        found, joined = find_by_name(text, python=python)
        for value in joined:
            self._remember_from_text(value, _BY_KEY)
        if python and found:
            found = list(filter(None, map(Pieces(text).confined, found)))
        return self._without(text, found, _BY_KEY)

    def _without(self, text: str, secrets: Iterable[Found], kind: str) -> str:
        spans = []
        for start, end, quoted in in_order(secrets):
            value = text[start:end]
            if is_blank(value) or is_harmless(value):
                continue
            spans.append((start, end))
            self._counts[kind] += 1
            # A bare word may be a misread variable, which must not vanish everywhere.
            if quoted or not (kind == _FROM_CREDENTIALS or value.replace("_", "").isalpha()):
                self._remember_from_text(value, kind)
        return blank(text, spans)

    def _shapes(self, text: str) -> str:
        for kind, pattern in SHAPES:
            if not pattern.search(text):
                continue
            spans = []
            for match in pattern.finditer(text):
                value = match.group(pattern.groups)
                if holds_secret(Suspicion.CERTAIN, value):
                    spans.append(match.span(pattern.groups))
                    self._counts[kind] += 1
                    if pattern.groups and not value.isalpha():
                        self._remember_from_text(value, kind)
            text = blank(text, spans)
        return self._without(text, find_in_urls(text), _IN_URL) if "/" in text else text

    def _custom(self, match: re.Match[str]) -> str:
        if not match.group():
            return ""
        self._counts["custom pattern"] += 1
        return MARKER + "\n" * match.group().count("\n")

    def _home(self, match: re.Match[str]) -> str:
        if ends_another_path(match):
            return match.group()
        self._counts["home folder"] += 1
        return "~"

    def _walk(
        self, data: Any, level: Suspicion, depth: int, clean: set[str], above: Any = ""
    ) -> Any:
        """`level` is that of the key `above`; `clean` holds strings seen to be harmless."""
        if isinstance(data, str):
            if level and holds_secret(level, data):
                return self.hide(data)
            return data if data in clean else self._string(data, clean)
        if data is None or isinstance(data, bool | float):
            return data
        if isinstance(data, int):
            is_pin = level is Suspicion.CERTAIN and 1000 <= data < 10**100
            return self.hide(str(data)) if is_pin else data
        if depth >= WRITTEN_DEPTH:
            return TOO_DEEP
        if isinstance(data, dict):
            return self._mapping(data, level, depth + 1, clean, above)
        if isinstance(data, list | tuple):
            if len(data) > 1 and all(isinstance(item, str) for item in data):
                data = self._arguments(data, is_command=False) if may_hold_secret(data) else data
            levels = [level] * len(data)
            if len(data) == 2:
                levels[1] = max(level, suspicion_of_pair(*data, is_listed=above == _IN_LIST))
            return [
                self._walk(item, own, depth + 1, clean, _IN_LIST)
                for item, own in zip(data, levels, strict=True)
            ]
        if isinstance(data, os.PathLike):
            return self._walk(os.fsdecode(data), level, depth, clean)
        return data

    def _mapping(
        self, data: dict[Any, Any], level: Suspicion, depth: int, clean: set[str], above: Any
    ) -> dict[Any, Any]:
        inherited = level if level is Suspicion.CERTAIN else Suspicion.NONE
        copy: dict[Any, Any] = {}
        for key, value in data.items():
            if key in clean and (value is None or type(value) is float):
                copy[key] = value  # Most of a table of statistics.
                continue
            own = Suspicion.NONE
            if isinstance(key, str):
                own = suspicion_of_field(data, key, str(above))
                key = self._key(key, copy, clean)
            copy[key] = self._walk(value, max(own, inherited), depth, clean, key)
        return copy

    def _key(self, key: str, taken: dict[Any, Any], clean: set[str]) -> str:
        # A password that is a plain word, such as "function", must not rename a format's field.
        if key in clean or (key in self._known and _FIELD_NAME.fullmatch(key)):
            return key
        redacted = self._string(key, clean)
        return f"{redacted} ({len(taken)})" if redacted in taken else redacted

    def _string(self, text: str, clean: set[str]) -> str:
        redacted = self.text(text)
        if redacted == text:
            clean.add(text)
        return redacted


def compile_patterns(patterns: Iterable[str | re.Pattern[str]]) -> list[re.Pattern[str]]:
    compiled = []
    for pattern in [patterns] if isinstance(patterns, str | re.Pattern) else patterns:
        try:
            expression = re.compile(pattern)
            expression.search("")  # Refuses a pattern of bytes.
        except (re.error, TypeError, OverflowError) as error:
            # The pattern may spell out a secret, so it is not repeated.
            raise ArtifactsError(f"a pattern to redact is no regular expression: {error}") from None
        compiled.append(expression)
    return compiled


def _as_whole_word(value: str) -> str:
    return rf"{re.escape(value)}(?<!(?<!\\)\w{re.escape(value)})(?!\w)"


def _words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return command.split()
