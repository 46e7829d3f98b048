"""The differences between two bundles as one offline page."""

from itertools import groupby
from pathlib import Path

from .._compare.changes import Change, Diff
from .._compare.sides import Side
from .page import render_page
from .rows import looks_like

_TITLE = "artifacts diff"
_MAX_CHANGES = 5000


def render_diff(diff: Diff, reports: tuple[str | None, str | None] = (None, None)) -> str:
    """`reports` lead from this page to those of the two runs."""
    neighbours = groupby(diff.changes[:_MAX_CHANGES], lambda change: change.section)
    return render_page(
        "diff.html",
        title=_TITLE,
        diff=diff,
        reports=reports,
        shown=_shown,
        tones=(_tone(diff.a, diff.b, "a"), _tone(diff.b, diff.a, "b")),
        groups=[(section, list(changes)) for section, changes in neighbours],
        left_out=max(len(diff.changes) - _MAX_CHANGES, 0),
    )


def _tone(side: Side, other: Side, neutral: str) -> str:
    """Red and green say which run went wrong, so they need exactly one that did."""
    if side.went_wrong and other.is_healthy:
        return "bad"
    return "good" if side.is_healthy and other.went_wrong else neutral


def _shown(change: Change) -> list[str]:
    """Both values, with quotes around a setting's text that looks like a number."""
    return [
        f'"{value}"' if change.section == "config" and looks_like(value) else text
        for value, text in zip((change.a, change.b), change.shown, strict=True)
    ]


def is_diff_page(path: Path) -> bool:
    with path.open("rb") as file:
        return f"<title>{_TITLE}:".encode() in file.read(2000)
