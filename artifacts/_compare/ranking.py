"""Puts the likeliest cause first."""

import re
from dataclasses import replace
from typing import get_args

from .._records.failure import Failure
from .._records.walks import all_frames, library
from .._storage.bundle_data import BundleData
from .changes import Area, Change
from .values import mentions

_ORDER = get_args(Area)
_FAILING_LINE = "changes the failing line"
_NAMED = "named in the error or its cause"
_IN_TRACEBACK = "in the traceback"
_CLUES = (_FAILING_LINE, _NAMED, _IN_TRACEBACK, None)
_MAX_ACCOUNT = 20_000


def ranked(changes: list[Change], a: BundleData, b: BundleData) -> list[Change]:
    failed = b if b.failure else a
    if failed.failure:
        suspects = _Suspects(failed, failed.failure, is_b=failed is b)
        changes = [replace(change, clue=suspects.clue(change)) for change in changes]
    return sorted(
        changes, key=lambda change: (_CLUES.index(change.clue), _ORDER.index(change.section))
    )


class _Suspects:
    def __init__(self, bundle: BundleData, failure: Failure, *, is_b: bool) -> None:
        self._failure = failure
        self._is_b = is_b
        cause = [bundle.cause.summary, *bundle.cause.evidence] if bundle.cause else []
        account = "\n".join([*cause, failure.message])[:_MAX_ACCOUNT]
        # Torch writes shapes as "4x24".
        self._account = re.sub(r"(?<=\d)x(?=\d)", " ", account)
        frames = list(all_frames(failure))
        self._user_files = {frame.file for frame in frames if frame.user}
        self._libraries = {library(frame).lower() for frame in frames if not frame.user}

    def clue(self, change: Change) -> str | None:
        value = change.b if self._is_b else change.a
        if change.section == "source" and isinstance(value, str):
            edited = _edited_numbers(change.patch or "", "+" if self._is_b else "-")
            if value == self._failure.file and self._failure.line in edited:
                return _FAILING_LINE
            return _IN_TRACEBACK if value in self._user_files else None
        if change.section == "packages":
            module = change.name.replace("-", "_")
            # Nearly every failure passes through torch and names it, which is no clue at all.
            if module != "torch" and any(mentions(self._account, n) for n in (change.name, module)):
                return _NAMED
            return _IN_TRACEBACK if module != "torch" and module in self._libraries else None
        if change.section == "config" and self._names_setting(change.name, value):
            return _NAMED
        return None

    def _names_setting(self, key: str, value: object) -> bool:
        last = key.rpartition(".")[2]
        terms = [f"`{last}`", f"'{last}'", *(name for name in (key, last) if not name.isalpha())]
        # Small numbers and short words turn up in any message.
        is_telling = type(value) in (int, float, str) and len(str(value)) > 1
        terms += [str(value)] if is_telling else []
        return any(len(term) > 1 and mentions(self._account, term) for term in terms)


def _edited_numbers(patch: str, sign: str) -> set[int]:
    """The numbers of the lines that one side of a unified diff has to itself."""
    numbers, line = set(), 0
    for text in patch.split("\n")[2:]:
        if text.startswith("@@"):
            line = int(text.partition(sign)[2].split()[0].partition(",")[0])
        elif text.startswith((" ", sign)):
            if text.startswith(sign):
                numbers.add(line)
            line += 1
    return numbers
