"""The commit that the run started from, and what was not committed."""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._containment import Unavailable
from .._values.redaction import Redactor
from .fingerprints import Fingerprinter, is_lock_file
from .repository import Repository
from .scene import Captured, Scene

MAX_PATCH_BYTES = 2**20
UNKNOWN_CHANGES = "unknown"
_MAX_LISTED_FILES = 200
_LINES_UP_TO_A_KEY = 100


@dataclass(frozen=True)
class _State:
    commit: str | None
    changed: list[str]
    untracked: list[str]
    diff_sha: str | None
    note: str | None = None

    def summary(self) -> dict[str, Any]:
        is_dirty = self.diff_sha is not None
        return {"commit": self.commit, "is_dirty": is_dirty, "diff_sha": self.diff_sha}


def get_git_metadata(repo_root: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """`commit`, `is_dirty`, `diff_sha` and `repo_root` of the checkout around a folder.

    The default is the working directory. Without git or a checkout, `is_dirty` is False and the
    rest are None. `diff_sha` covers changes to tracked files and untracked source files.
    """
    try:
        repository = Repository.containing("." if repo_root is None else repo_root)
        return _read_state(repository).summary() | {"repo_root": str(repository.root)}
    except Unavailable:
        return {"commit": None, "is_dirty": False, "diff_sha": None, "repo_root": None}


def capture(scene: Scene) -> Captured:
    repository = Repository.containing(scene.project_root)
    state = _read_state(repository)
    patch, is_cut = _patch(repository, state) if state.changed else ("", False)
    if patch:
        _learn_secrets(repository, state, scene.redactor)
    data = state.summary() | {
        "branch": repository.branch(),
        "remotes": repository.remotes(),
        "changed": _listed(state.changed),
        "untracked": _listed(state.untracked),
        "patch_truncated": is_cut or state.note is not None,
        "note": state.note,
    }
    return Captured(data, {"git.patch": patch} if patch else {})


def _read_state(repository: Repository) -> _State:
    commit = repository.commit()
    try:
        changed, untracked = repository.changed_files(), repository.untracked_source()
    except Unavailable as reason:
        # Too large to look through in time, or a filter is missing. The commit is still of use.
        return _State(commit, [], [], UNKNOWN_CHANGES, str(reason))
    # A lock file cannot describe a checkout that writing it has changed.
    changed = [name for name in changed if not is_lock_file(repository.root / name)]
    names = sorted({*changed, *untracked})
    diff_sha = _diff_sha(repository.root, names) if names else None
    return _State(commit, changed, untracked, diff_sha)


def _diff_sha(root: Path, names: list[str]) -> str:
    """A hash of the files' content: the text of a diff varies with git's version and settings."""
    fingerprinter = Fingerprinter()
    digest = hashlib.sha256()
    for name in names:
        path = root / name
        if os.path.exists(path / ".git") and not os.path.islink(path):
            submodule = get_git_metadata(path) if _is_own_checkout(path) else {}
            content = f"{submodule.get('commit')} {submodule.get('diff_sha')}"
        else:
            content = fingerprinter.of(path) or "deleted"
        digest.update(b"%b\0%b\0" % (os.fsencode(name), content.encode()))
    return digest.hexdigest()


def _is_own_checkout(path: Path) -> bool:
    """With a broken .git inside, git answers for the checkout around it."""
    try:
        return Repository.containing(path).root == path
    except Unavailable:
        return False


def _patch(repository: Repository, state: _State) -> tuple[str, bool]:
    try:
        output = repository.patch(state.commit, MAX_PATCH_BYTES)
    except Unavailable:
        return "", True
    text = output.content.decode(errors="backslashreplace")
    if output.is_cut:
        # Whole files only: the rest still applies, and no secret is cut where no pattern finds it.
        text = text[: text.rfind("\ndiff --git ") + 1]
    return text, output.is_cut


def _learn_secrets(repository: Repository, state: _State, redactor: Redactor) -> None:
    """A changed line's key may lie further up than a patch's three lines of context."""
    with suppress(Unavailable):
        wide = repository.patch(state.commit, MAX_PATCH_BYTES, context=_LINES_UP_TO_A_KEY)
        redactor.learn(wide.content.decode(errors="backslashreplace"))


def _listed(names: list[str]) -> list[str]:
    return [
        os.fsencode(name).decode(errors="backslashreplace") for name in names[:_MAX_LISTED_FILES]
    ]
