"""Differences in the files that both runs read."""

import re
from collections.abc import Iterator

from .._records.files_read import FileRead
from .._storage.bundle_data import BundleData
from .._values.config.labels import words
from .changes import Change, Remarks
from .settings import is_loaded_file
from .source import edited_lines, file_change

_COMMENT = re.compile(r"\s*(#|//|$)")


def file_changes(
    a: BundleData, b: BundleData, config: list[Change], remarks: Remarks
) -> Iterator[Change]:
    """A run that stops early reads less, so a file on one side only is no difference."""
    if a.files_read is None or b.files_read is None:
        return
    others = {file.path: file for file in b.files_read.files}
    unhashed, secret = [], []
    for old in a.files_read.files:
        new = others.get(old.path)
        if new is None or old.written or new.written:
            continue
        if old.kind == "credentials":
            secret.append(old.path)
        elif old.copy and new.copy:
            if not (is_loaded_file(old.path, a.config) and is_loaded_file(new.path, b.config)):
                change = file_change(old.path, a.text(old.copy), b.text(new.copy))
                yield from [change] if change and not _is_shown(change, config) else ()
        elif old.size != new.size or (old.sha256 and new.sha256 and old.sha256 != new.sha256):
            yield Change("files", old.path, _described(old), _described(new))
        elif not (old.sha256 and new.sha256):
            unhashed.append(old.path)
    remarks.gap_names("the content of files of equal size that were not hashed", unhashed)
    remarks.note_names("Credential files are never compared", secret)
    revisions = {(repository.id, repository.kind): repository for repository in b.files_read.hub}
    for repository in a.files_read.hub:
        other = revisions.get((repository.id, repository.kind))
        if other and repository not in b.files_read.hub:
            yield Change("files", repository.id, repository.revision[:12], other.revision[:12])


def _described(file: FileRead) -> str:
    return f"{file.size or 0:,} bytes" + (f", sha256 {file.sha256[:12]}" if file.sha256 else "")


def _is_shown(edit: Change, config: list[Change]) -> bool:
    """Whether each edited line is about a setting that is shown as changed."""
    names = [set(words(part)) for change in config for part in change.name.split(".")]
    lines = [set(words(line)) for line in edited_lines(edit) if not _COMMENT.match(line)]
    return all(any(name and name <= line for name in names) for line in lines)
