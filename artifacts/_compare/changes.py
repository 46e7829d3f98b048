"""The result of comparing two bundles."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from .._values import jsonform
from .._values.text import one_line, printable, shorten
from .sides import Side

_MAX_VALUE = 200
_MAX_NAMES = 5
_MAX_IN_A_NOTE = 8
_MAX_PATCH_LINES = 200

# In the order of suspicion: what the user changed, then what changed under them, then the effects.
Area = Literal[
    "config",
    "source",
    "command",
    "files",
    "packages",
    "flags",
    "seed",
    "git",
    "environment",
    "parameters",
]


class _Absent:
    """Stands for a value that one run does not have, which is not the same as None."""


ABSENT: Any = _Absent()


@dataclass(frozen=True)
class Change:
    section: Area
    name: str
    a: Any = ABSENT
    b: Any = ABSENT
    # A unified diff, for source.
    patch: str | None = None
    # The tensors that changed alike, for parameters.
    tensors: tuple[str, ...] = ()
    # Why this is thought to bear on the failure.
    clue: str | None = None

    @property
    def kind(self) -> str:
        return "added" if self.a is ABSENT else "removed" if self.b is ABSENT else "changed"

    @property
    def shown(self) -> tuple[str, str]:
        """Both values as text. Quotes appear where the two would otherwise look alike."""
        mixed = ABSENT not in (self.a, self.b) and type(self.a) is not type(self.b)
        return _show(self.a, mixed), _show(self.b, mixed)

    @property
    def some_tensors(self) -> str:
        rest = len(self.tensors) - _MAX_NAMES
        return ", ".join(self.tensors[:_MAX_NAMES]) + (f" and {rest:,} more" if rest > 0 else "")

    def to_dict(self) -> dict[str, Any]:
        a, b = (None if value is ABSENT else value for value in (self.a, self.b))
        return {
            "section": self.section,
            "name": self.name,
            "kind": self.kind,
            "a": a,
            "b": b,
            "patch": self.patch,
            "tensors": list(self.tensors),
            "clue": self.clue,
        }


def some_of(names: list[str]) -> str:
    return ", ".join(names[:_MAX_IN_A_NOTE]) + (", …" if names[_MAX_IN_A_NOTE:] else "")


@dataclass
class Remarks:
    """What a comparison has to say besides its differences."""

    notes: list[str] = field(default_factory=list)
    has_gaps: bool = False

    def gap(self, what: str) -> None:
        self.notes.append(f"Not compared: {what}.")
        self.has_gaps = True

    def gap_names(self, what: str, names: list[str]) -> None:
        if names:
            self.gap(f"{what} ({some_of(names)})")

    def note_names(self, lead: str, names: list[str]) -> None:
        if names:
            self.notes.append(f"{lead}: {some_of(names)}.")


@dataclass(frozen=True)
class Diff:
    """True if the runs differ. `changes` come likeliest cause first."""

    a: Side
    b: Side
    changes: tuple[Change, ...]
    # What could not be compared, and what was set aside. These are not differences.
    notes: tuple[str, ...]
    # False if a note names something that could not be compared.
    is_complete: bool = True

    def __bool__(self) -> bool:
        return bool(self.changes)

    def __repr__(self) -> str:
        return f"<Diff of {self.a.path!r} and {self.b.path!r}: {self.verdict.lower()}>"

    def __str__(self) -> str:
        sides = (("A", self.a), ("B", self.b))
        lines = [one_line(f"{label}: {side.path} ({side.outcome})") for label, side in sides]
        lines += ["", self.verdict + (", likeliest cause first:" if self.changes[1:] else ".")]
        for change in self.changes:
            lines += _lines(change)
        if self.notes:
            lines += ["", *(f"Note: {one_line(note)}" for note in self.notes)]
        return "\n".join(lines)

    @property
    def verdict(self) -> str:
        count = len(self.changes)
        if not (count or self.is_complete):
            return "Nothing differs in what could be compared"
        return f"{count or 'No'} difference{'' if count == 1 else 's'}"

    def to_dict(self) -> dict[str, Any]:
        """What `artifacts diff --json` prints."""
        encoded: dict[str, Any] = jsonform.encode(
            {
                "a": asdict(self.a),
                "b": asdict(self.b),
                "differs": bool(self),
                "complete": self.is_complete,
                "changes": [change.to_dict() for change in self.changes],
                "notes": list(self.notes),
            }
        )
        return encoded


def _lines(change: Change) -> list[str]:
    values = "" if change.patch else ": {} -> {}".format(*change.shown)
    clue = f"  ({change.clue})" if change.clue else ""
    lines = [one_line(f"  {change.section:<12} {change.name}{values}{clue}")]
    if change.tensors[1:]:
        lines.append(one_line(f"  {'':<12} {change.some_tensors}"))
    patch = change.patch.rstrip("\n").split("\n") if change.patch else []
    if len(patch) > _MAX_PATCH_LINES:
        patch[_MAX_PATCH_LINES:] = [f"… {len(patch) - _MAX_PATCH_LINES:,} more lines: see --json"]
    return lines + [f"      {printable(line)}" for line in patch]


def _show(value: Any, quoted: bool) -> str:
    if value is ABSENT:
        return "(absent)"
    bare = isinstance(value, str) and value and value == value.strip() and not quoted
    text = value if bare else json.dumps(value, ensure_ascii=False)
    return shorten(text, _MAX_VALUE)
