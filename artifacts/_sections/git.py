"""The `git` section: the commit that the run started from, and what was not committed."""

import os
from contextlib import suppress
from dataclasses import replace
from difflib import unified_diff

from .._containment import Unavailable
from .._host.git import read_state
from .._host.repository import Repository
from .._records.git import Git
from .._scene.scene import Captured, Scene
from .._storage.data_changes import is_data
from .._storage.layout import CELL_CHANGES, PATCH
from .._values.notebooks import cell_sources
from .._values.patches import NEW, OLD, FileChange, parse_patch
from .._values.redaction.credential_files import is_credential_file
from .._values.redaction.keys import MARKER
from .._values.redaction.redactor import Redactor
from .._values.text import one_line

MAX_PATCH_BYTES = 2**20
# More is read than is kept, so that data cannot crowd out code.
_MAX_READ_BYTES = 16 * 2**20
# Of files that are redacted whole, and not just in the lines that the patch shows.
_MAX_WHOLE_BYTES = 4 * 2**20
_MAX_LISTED_FILES = 200
_MAX_CELL_LINES = 5000
_ALL_LINES = 10**7
_CREDENTIALS, _BINARY, _TOO_LARGE = "credentials", "binary or very large", "no room in the patch"


def capture(scene: Scene) -> Captured:
    repository = Repository.containing(scene.project_root)
    state = read_state(repository)
    record = replace(
        state,
        branch=repository.branch(),
        remotes=repository.remotes(),
        changed=_listed(state.changed),
        untracked=_listed(state.untracked),
        patch_truncated=state.note is not None,
    )
    files = _patches(repository, record, scene.redactor) if state.changed else {}
    return Captured(record, {name: text for name, text in files.items() if text})


def _patches(repository: Repository, record: Git, redactor: Redactor) -> dict[str, str]:
    """Notes in the record what they lack."""
    changes, is_cut = _changes(repository, record.commit)
    whole = _whole_files(repository, record.commit, changes)
    kept, left_out, room = set(), {}, MAX_PATCH_BYTES
    for change in sorted(changes, key=is_data):
        if is_credential_file(change.path):
            left_out[change.path] = _CREDENTIALS
            for side in (OLD, NEW):
                redactor.learn_file(change.path, whole.get(change.path, change).content(side))
        elif change.is_binary or len(change.text) > room:
            left_out[change.path] = _BINARY if change.is_binary else _TOO_LARGE
        else:
            kept.add(change.path)
            room -= len(change.text)
    record.patch_truncated |= is_cut or _TOO_LARGE in left_out.values()
    listed = list(left_out.items())[:_MAX_LISTED_FILES]
    record.not_in_patch = [f"{name} ({reason})" for name, reason in listed]
    patch = redactor.patch("".join(c.text for c in changes if c.path in kept), whole)
    notebooks = [c.path for c in changes if c.path.endswith(".ipynb") and is_data(c)]
    cells = (_cell_changes(whole[name], redactor) for name in notebooks if name in whole)
    return {PATCH: _applicable(patch), CELL_CHANGES: "".join(cells)}


def _changes(
    repository: Repository, commit: str | None, *, context: int = 3, paths: list[str] | None = None
) -> tuple[list[FileChange], bool]:
    """And whether some are missing. Whole files only: no secret is cut in two."""
    with suppress(Unavailable):
        output = repository.patch(commit, _MAX_READ_BYTES, context=context, paths=paths or [])
        _, changes = parse_patch(output.content.decode(errors="backslashreplace"))
        return changes[:-1] if output.is_cut else changes, output.is_cut
    return [], True


def _whole_files(
    repository: Repository, commit: str | None, changes: list[FileChange]
) -> dict[str, FileChange]:
    """What makes a changed line a secret may stand anywhere in its file."""
    paths = [
        change.path
        for change in changes
        if not is_data(change) or is_credential_file(change.path) or change.path.endswith(".ipynb")
    ][:_MAX_LISTED_FILES]
    found = _changes(repository, commit, context=_ALL_LINES, paths=paths)[0] if paths else []
    whole, room = {}, _MAX_WHOLE_BYTES
    for change in sorted(found, key=lambda change: len(change.text)):
        room -= len(change.text)
        if room >= 0 or change.path.endswith(".ipynb"):
            whole[change.path] = change
    return whole


def _applicable(patch: str) -> str:
    """git refuses a patch whose context was redacted, so such lines are dropped if possible."""
    _, changes = parse_patch(patch)
    return "".join(change.without_context(lambda line: MARKER in line).text for change in changes)


def _cell_changes(notebook: FileChange, redactor: Redactor) -> str:
    """For reading only: a patch that applies cannot do without the outputs around a cell."""
    old, new = (_as_script(notebook.content(side), redactor) for side in (OLD, NEW))
    if old is None or new is None:
        return ""
    name = one_line(notebook.path)
    lines = unified_diff(old, new, f"a/{name}", f"b/{name}", lineterm="")
    return "".join(f"{line}\n" for line in lines)


def _as_script(notebook: str, redactor: Redactor) -> list[str] | None:
    cells = cell_sources(notebook) if notebook else []
    script = "".join(f"# %%\n{cell}\n" for cell in cells or ())
    if cells is None or script.count("\n") > _MAX_CELL_LINES or len(script) > MAX_PATCH_BYTES:
        return None
    return redactor.text(script, python=True).split("\n")[:-1]


def _listed(names: list[str]) -> list[str]:
    return [
        os.fsencode(name).decode(errors="backslashreplace") for name in names[:_MAX_LISTED_FILES]
    ]
