"""Checks out a bundle's commit and applies its patch, without letting either start a program."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path, PurePosixPath

from .._host.repository import git_variables, without_login
from .._values.config.text_files import MAX_FILE_BYTES
from .._values.patches import FileChange, Hunk, parse_patch
from .._values.text import one_line
from ..errors import ArtifactsError, BundleError
from .content import is_redacted_from
from .destination import BadPlace, Destination, check_place

# Redaction can make a patch of 1 MiB, which is all that an export keeps, somewhat larger.
MAX_PATCH_BYTES = 4 * 2**20
_MAX_SINGLE_TRIES = 500
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_SETTINGS = (
    f"core.hooksPath={os.devnull}",
    "core.fsmonitor=",
    "core.autocrlf=false",
    "core.protectHFS=true",
    "core.protectNTFS=true",
    "protocol.ext.allow=never",
    "submodule.recurse=false",
    "gc.auto=0",
    "maintenance.auto=false",
)
# An export writes none of these, and each lets a few bytes stand for a large file.
_FOREIGN_HEADERS = ("GIT binary patch", "copy from ", "rename from ")


def is_commit(text: str | None) -> bool:
    return bool(text and _COMMIT.fullmatch(text))


class Checkout:
    def __init__(self, folder: Path) -> None:
        self._folder = Destination(folder)
        program = shutil.which("git")
        if program is None:
            raise ArtifactsError("--repo needs git, which is not on PATH")
        self._program = os.path.abspath(program)

    def clone(self, source: str, commit: str) -> None:
        assert is_commit(commit)
        shown, local = one_line(without_login(source)), os.path.expanduser(source)
        source = os.path.abspath(local) if os.path.exists(local) else source
        # As from a server, so that none of a local repository's files are taken on trust.
        options = ("--no-local", "--no-checkout", "--template=", "--origin=origin")
        if error := self._git("clone", "--quiet", *options, "--", source, "."):
            raise ArtifactsError(f"cannot clone {shown}: {error}")
        # This file overrules any .gitattributes, from the commit or from the patch.
        attributes = self._folder.path / ".git/info/attributes"
        attributes.parent.mkdir(exist_ok=True)
        attributes.write_bytes(b"* -filter\n")
        wanted = f"{commit}^{{commit}}"
        if self._git("cat-file", "-e", wanted):  # It may be on no branch, as a pull request's is.
            self._git("fetch", "--quiet", "--no-recurse-submodules", "origin", commit)
        if self._git("cat-file", "-e", wanted):
            raise ArtifactsError(
                f"{shown} does not have commit {commit[:12]}, which may never have been pushed; "
                "without --repo, the bundle's own files are restored"
            )
        if error := self._git("checkout", "--quiet", "--detach", wanted, "--"):
            raise ArtifactsError(f"cannot check out commit {commit[:12]}: {error}")

    def apply(self, patch: bytes) -> tuple[list[str], dict[str, str]]:
        """Returns the files that were changed, and the reason for each that was not."""
        failed, changes = {}, []
        for change in parse_patch(patch.decode(errors="surrogateescape"))[1]:
            try:
                check_place(change.path)
                if change.is_binary or any(h.startswith(_FOREIGN_HEADERS) for h in change.header):
                    raise BadPlace("it is not a change to the text of one file")
                changes.append(self._with_true_lines(change))
            except BadPlace as reason:
                failed[change.path] = str(reason)
        links = self._folder.links_out()
        if changes and self._apply(changes):
            if len(changes) > _MAX_SINGLE_TRIES:
                raise BundleError("the bundle's patch does not apply to its commit")
            failed |= {c.path: error for c in changes if (error := self._apply([c]))}
        for name, _ in self._folder.links_out() - links:
            (self._folder.path / name).unlink()
            failed[name] = "it is a link out of the folder"
        return list(dict.fromkeys(c.path for c in changes if c.path not in failed)), failed

    def _with_true_lines(self, change: FileChange) -> FileChange:
        """git knows a line by its text, which redaction may have changed. The commit has it."""
        content = self._folder.read(PurePosixPath(change.path), MAX_FILE_BYTES) or b""
        committed = dict(enumerate(content.split(b"\n"), 1))

        def true_line(line: str, number: int) -> str:
            old = committed.get(number)
            if old is None or not is_redacted_from(line[1:], old.decode(errors="backslashreplace")):
                return line
            return line[0] + old.decode(errors="surrogateescape")

        def true_hunk(hunk: Hunk) -> Hunk:
            return replace(hunk, lines=[true_line(line, old) for line, old, _ in hunk.numbered()])

        return replace(change, hunks=list(map(true_hunk, change.hunks)))

    def _apply(self, changes: list[FileChange]) -> str | None:
        patch = "".join(change.text for change in changes).encode(errors="surrogateescape")
        return self._git("apply", "--whitespace=nowarn", "-", given=patch)

    def _git(self, *arguments: str, given: bytes = b"") -> str | None:
        """Returns git's complaint if it fails. It keeps the terminal, to ask for a login on."""
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        result = subprocess.run(
            [self._program, *settings, *arguments],
            input=given,
            capture_output=True,
            cwd=self._folder.path,
            env=git_variables() | {"PATH": _absolute_search_path()},
            check=False,
        )
        if result.returncode == 0:
            return None
        lines = result.stderr.decode(errors="replace").splitlines()
        errors = [line.partition(" ")[2] for line in lines if line.startswith(("fatal:", "error:"))]
        return one_line(next(iter(errors or lines), f"git ended with status {result.returncode}"))


def _absolute_search_path() -> str:
    """With `.` on PATH, git would find a helper program among the files that it checked out."""
    return os.pathsep.join(filter(os.path.isabs, os.get_exec_path()))
