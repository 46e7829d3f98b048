"""The `files_read` section: what the run read, with copies of its small configs under files/."""

from __future__ import annotations

import hashlib
import os
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path, PurePosixPath

from .._containment import Unavailable
from .._host.touched.inputs import MAX_TEXT_BYTES, Input
from .._records.files_read import FileRead, FilesRead, FolderRead, HubRepository
from .._records.source import Source
from .._scene.inspector import call_with_limit
from .._scene.read_files import HUB_FILE, ReadFile, is_housekeeping, name_of
from .._scene.scene import Captured, Scene
from .._storage.content import chunks_of
from .._values.redaction.redactor import Redactor
from .._values.text import safe_file_name
from .source.section import unique_name

_HASHING_SECONDS = 0.5
_MAX_HASHED_BYTES = 256 * 2**20
_MOST_OF_A_DATASET = 20


def capture(scene: Scene) -> Captured:
    if scene.heard is None:
        raise Unavailable("no collector was open while the run read its files")
    stored_as_source = {file.path for file in (scene.result(Source) or Source()).files}
    files = [file for file in scene.read_files if file.name not in stored_as_source]
    files, folders = _with_datasets_summarised(files, scene.heard.folders, scene.project_root)
    digests = _digests([file.input for file in files if _may_hash(file)])
    captured = Captured(FilesRead(folders=folders, hub=_hub_repositories(scene.heard.inputs)))
    taken: set[str] = set()
    for file in sorted(files, key=lambda file: file.name):
        entry = FileRead(file.name, file.input.size, digests.get(file.input.path), file.kind)
        entry.written = file.input.was_written
        if file.kind in ("config", "code"):
            entry.reason = _why_not_stored(file)
            if entry.reason is None:
                entry.copy = unique_name(_bundle_name(file.name), file.name, taken)
                # Bytes, so that the copy keeps the encoding and line ends that the run met.
                captured.files[entry.copy] = file.input.bytes
        if _holds_secret(file, scene.redactor):
            entry.sha256 = None
        captured.data.files.append(entry)
    return captured


def _with_datasets_summarised(
    files: list[ReadFile], counts: dict[str, int], root: Path
) -> tuple[list[ReadFile], list[FolderRead]]:
    reads = Counter(counts)
    shown: Counter[str] = Counter()
    kept = []
    for file in files:
        path = file.input.path
        folder = next((str(up) for up in Path(path).parents if str(up) in reads), None)
        if folder is not None and file.kind == "data" and file.named_by is None:
            shown[folder] += 1
            if shown[folder] > _MOST_OF_A_DATASET:
                reads[folder] += 1
                continue
        if not HUB_FILE.search(path):
            kept.append(file)
    named = (FolderRead(name_of(folder, root), count) for folder, count in sorted(reads.items()))
    return kept, [folder for folder in named if not is_housekeeping(folder.path)]


def _may_hash(file: ReadFile) -> bool:
    return file.kind != "credentials" and file.input.size <= _MAX_HASHED_BYTES


def _digests(inputs: list[Input]) -> dict[str, str]:
    """The smallest first. A file system may hang, so a thread does the reading."""
    found = {i.path: hashlib.sha256(i.bytes).hexdigest() for i in inputs if i.content is not None}
    deadline = time.monotonic() + _HASHING_SECONDS

    def hash_the_rest() -> None:
        for entry in sorted(inputs, key=lambda entry: entry.size):
            if entry.content is None and time.monotonic() < deadline:
                with suppress(OSError):
                    found.update(_digest_if_unchanged(entry))

    with suppress(TimeoutError):
        call_with_limit(hash_the_rest, _HASHING_SECONDS)
    return dict(found)


def _digest_if_unchanged(entry: Input) -> dict[str, str]:
    status, digest = os.stat(entry.path), hashlib.sha256()
    if (status.st_size, status.st_mtime_ns) != (entry.size, entry.changed_ns):
        return {}
    with open(entry.path, "rb") as stream:
        for chunk in chunks_of(stream):
            digest.update(chunk)
    return {entry.path: digest.hexdigest()}


def _why_not_stored(file: ReadFile) -> str | None:
    if os.path.isabs(file.name) and not file.is_asked_for and not file.is_hydras:
        return "a library read it from outside the project"
    if file.input.content is None:
        is_large = file.input.size > MAX_TEXT_BYTES
        return f"larger than {MAX_TEXT_BYTES // 2**10} KiB" if is_large else "there was no room"
    return "not a text file" if "\0" in file.text else None


def _holds_secret(file: ReadFile, redactor: Redactor) -> bool:
    """Given the rest of the file, its hash would let a reader test guesses."""
    if file.kind not in ("config", "code") or file.input.content is None:
        return False
    return redactor.would_hide(file.name, file.text)


def _bundle_name(name: str) -> str:
    parts = PurePosixPath(name).parts
    # The folders above would name the user's machine.
    parts = ("_outside", *parts[1:][-2:]) if os.path.isabs(name) else parts
    return "/".join(("files", *map(safe_file_name, parts)))


def _hub_repositories(inputs: list[Input]) -> list[HubRepository]:
    """From the paths of the Hub's cache. A branch's file there holds the commit."""
    revisions: dict[tuple[str, str], list[str]] = {}
    by_branch: dict[tuple[str, str], list[str]] = {}
    for entry in inputs:
        if match := HUB_FILE.search(entry.path):
            key = (match["id"].replace("--", "/"), match["kind"])
            if match["revision"]:
                revisions.setdefault(key, []).append(match["revision"])
            elif match["ref"] and entry.size <= 41:
                with suppress(OSError):
                    by_branch[key] = [Path(entry.path).read_text("ascii", "replace").strip()]
    return [
        HubRepository(name, kind, revision)
        for (name, kind), found in (by_branch | revisions).items()
        for revision in dict.fromkeys(found)
    ]
