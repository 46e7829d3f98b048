"""The differences between two bundles as one offline page."""

from itertools import groupby
from pathlib import Path

from .._compare.changes import Diff
from .page import render_page

_TITLE = "artifacts diff"
_MAX_CHANGES = 5000


def render_diff(diff: Diff) -> str:
    neighbours = groupby(diff.changes[:_MAX_CHANGES], lambda change: change.section)
    groups = [(section, list(changes)) for section, changes in neighbours]
    left_out = max(len(diff.changes) - _MAX_CHANGES, 0)
    return render_page("diff.html", title=_TITLE, diff=diff, groups=groups, left_out=left_out)


def is_diff_page(path: Path) -> bool:
    with path.open("rb") as file:
        return f"<title>{_TITLE}:".encode() in file.read(2000)
