"""The `git` section: the commit that the run started from, and what was not committed."""

import os
from contextlib import suppress
from dataclasses import replace

from .._containment import Unavailable
from .._host.git import read_state
from .._host.repository import Repository
from .._scene.scene import Captured, Scene
from .._values.redaction.redactor import Redactor

MAX_PATCH_BYTES = 2**20
_MAX_LISTED_FILES = 200
_LINES_UP_TO_A_KEY = 100


def capture(scene: Scene) -> Captured:
    repository = Repository.containing(scene.project_root)
    state = read_state(repository)
    patch, is_cut = _patch(repository, state.commit) if state.changed else ("", False)
    if patch:
        _learn_secrets(repository, state.commit, scene.redactor)
    record = replace(
        state,
        branch=repository.branch(),
        remotes=repository.remotes(),
        changed=_listed(state.changed),
        untracked=_listed(state.untracked),
        patch_truncated=is_cut or state.note is not None,
    )
    return Captured(record, {"git.patch": patch} if patch else {})


def _patch(repository: Repository, commit: str | None) -> tuple[str, bool]:
    try:
        output = repository.patch(commit, MAX_PATCH_BYTES)
    except Unavailable:
        return "", True
    text = output.content.decode(errors="backslashreplace")
    if output.is_cut:
        # Whole files only: the rest still applies, and no secret is cut where no pattern finds it.
        text = text[: text.rfind("\ndiff --git ") + 1]
    return text, output.is_cut


def _learn_secrets(repository: Repository, commit: str | None, redactor: Redactor) -> None:
    """A changed line's key may lie further up than a patch's three lines of context."""
    with suppress(Unavailable):
        wide = repository.patch(commit, MAX_PATCH_BYTES, context=_LINES_UP_TO_A_KEY)
        redactor.learn(wide.content.decode(errors="backslashreplace"))


def _listed(names: list[str]) -> list[str]:
    return [
        os.fsencode(name).decode(errors="backslashreplace") for name in names[:_MAX_LISTED_FILES]
    ]
