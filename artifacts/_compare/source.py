"""Differences in the user's code."""

import re
from collections.abc import Iterator
from difflib import unified_diff
from pathlib import PurePosixPath

from .._storage.bundle_data import BundleData
from .arguments import command, script_position
from .changes import ABSENT, Change, Remarks, some_of
from .values import mentions

# difflib can take quadratic time, so a longer stretch of changes is shown as replaced outright.
_MAX_COMPARED_LINES = 4000
_CONTEXT = 3


def source_changes(a: BundleData, b: BundleData, remarks: Remarks) -> list[Change]:
    if a.source is None or b.source is None:
        return []
    old, new = _texts(a), _texts(b)
    pairs = _pairs(a, b, old, new)
    changes = []
    for left, right in pairs:
        before, after = old.pop(left), new.pop(right)
        if before is None or after is None:
            remarks.gap(f"{right} (one bundle lacks its text)")
        elif before != after:
            changes.append(Change("source", right, left, right, _patch(left, right, before, after)))

    # A run that stops early imports less, so a file on one side counts only if an edit names it.
    edits = "\n".join(line for change in changes for line in edited_lines(change))
    for label, files in (("A", old), ("B", new)):
        unexplained = []
        for path, lines in files.items():
            if lines and mentions(edits, _module_name(path)):
                changes.append(_whole_file(path, lines, is_new=files is new))
            else:
                unexplained.append(path)
        if unexplained:
            remarks.notes.append(f"Only {label} imported {some_of(unexplained)}.")
    return changes


def file_change(path: str, old: str | None, new: str | None) -> Change | None:
    before, after = _lines(old), _lines(new)
    if before is None or after is None or before == after:
        return None
    return Change("source", path, path, path, _patch(path, path, before, after))


def commit_changes(a: BundleData, b: BundleData) -> Iterator[Change]:
    if a.git and b.git and a.git.commit != b.git.commit:
        old, new = ((side.commit or "")[:12] or ABSENT for side in (a.git, b.git))
        yield Change("git", "commit", old, new)


def edited_lines(change: Change) -> list[str]:
    lines = (change.patch or "").split("\n")[2:]
    return [line[1:] for line in lines if line.startswith(("+", "-"))]


def _texts(bundle: BundleData) -> dict[str, list[str] | None]:
    files = bundle.source.files if bundle.source else []
    return {file.path: _lines(bundle.text(file.stored)) for file in files}


def _lines(text: str | None) -> list[str] | None:
    return None if text is None else text.replace("\r\n", "\n").rstrip("\n").split("\n")


def _pairs(
    a: BundleData, b: BundleData, old: dict[str, list[str] | None], new: dict[str, list[str] | None]
) -> list[tuple[str, str]]:
    """Files of one name; then the two scripts, moved files, and notebook cells of equal text."""
    pairs = {path: path for path in old if path in new}
    free = {path: lines for path, lines in new.items() if path not in pairs}
    first, second = _script(a, old), _script(b, new)
    if first and first not in pairs and second in free:
        pairs[first] = second
        del free[second]
    by_name: dict[str, list[str]] = {}
    for path in free:
        by_name.setdefault(_module_name(path), []).append(path)
    by_text = {tuple(lines): path for path, lines in free.items() if lines}
    for path in [path for path in old if path not in pairs]:
        namesakes = by_name.get(_module_name(path), [])
        match = by_text.get(tuple(old[path] or ())) or (len(namesakes) == 1 and namesakes[0])
        if match and match in free:
            pairs[path] = match
            del free[match]
    return list(pairs.items())


def _script(bundle: BundleData, files: dict[str, list[str] | None]) -> str:
    arguments = command(bundle)
    name = "".join(arguments[script_position(arguments) :][:1]).replace("\\", "/")
    stem = PurePosixPath(name).stem if name.endswith(".py") else name.rpartition(".")[2]
    return min((path for path in files if _module_name(path) == stem), key=len, default="")


def _module_name(path: str) -> str:
    file = PurePosixPath(path)
    return file.parent.name if file.stem in ("__init__", "__main__") else file.stem


def _whole_file(path: str, lines: list[str], *, is_new: bool) -> Change:
    if is_new:
        return Change("source", path, ABSENT, path, _patch(path, path, [], lines))
    return Change("source", path, path, ABSENT, _patch(path, path, lines, []))


def added_source_changes(a: BundleData, b: BundleData) -> Iterator[Change]:
    """Source that was handed over as text, and so is in no file."""
    name = "function.txt"
    before, after = _lines(a.text(name)), _lines(b.text(name))
    if not (before and after and a.source and b.source) or before == after:
        return
    if a.source.added == b.source.added:
        in_files = {line.strip() for s in (a, b) for n in _texts(s).values() for line in n or ()}
        change = Change("source", name, name, name, _patch(name, name, before, after))
        # If all of it is in the files, which are equal, the runs merely added different parts.
        if any(line.strip() not in in_files for line in edited_lines(change)):
            yield change


def _patch(left: str, right: str, before: list[str], after: list[str]) -> str:
    header = [f"--- a/{left}", f"+++ b/{right}"]
    start = max(_common(before, after) - _CONTEXT, 0)
    end = max(_common(before[start:][::-1], after[start:][::-1]) - _CONTEXT, 0)
    old, new = before[start : len(before) - end], after[start : len(after) - end]
    if max(len(old), len(new)) <= _MAX_COMPARED_LINES:
        body = list(unified_diff(old, new, n=_CONTEXT, lineterm=""))[2:]
    else:
        body = [f"@@ -1,{len(old)} +1,{len(new)} @@"]
        body += [f"-{line}" for line in old] + [f"+{line}" for line in new]
    body = [_shift(line, start) if line.startswith("@@") else line for line in body]
    return "\n".join(header + body) + "\n"


def _shift(hunk_header: str, lines: int) -> str:
    return re.sub(r"(?<=[-+])\d+", lambda number: str(int(number[0]) + lines), hunk_header)


def _common(first: list[str], second: list[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((n for n, (x, y) in pairs if x != y), min(len(first), len(second)))
