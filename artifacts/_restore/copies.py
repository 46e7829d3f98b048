"""The files of which a bundle holds a copy, as they are to be written."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Literal

from .._records.source import SourceFile
from .._rerun.layout import Layout, OldPath, files_read, is_cell, source_files
from .._storage.bundle_data import BundleData
from .._storage.reader import BundleReader
from .._values.config.text_files import MAX_FILE_BYTES
from .._values.text import format_size
from ..errors import BundleError
from .content import as_it_was_saved, as_its_coding_line_says

# Several times what an export stores. One small file in a zip may be named any number of times.
MAX_FILES, MAX_TOTAL_BYTES = 20_000, 200 * 10**6
_ESCAPED_BYTE = re.compile(r"\\u(dc[89a-f][0-9a-f])")


@dataclass(frozen=True)
class Copy:
    # As the bundle calls it.
    name: str
    # `settings` are a config that was written anew from its values.
    kind: Literal["source", "config", "settings"]
    place: PurePosixPath
    content: bytes | None = None
    # Why there is no content.
    reason: str | None = None
    # None for a notebook's cell.
    old_path: OldPath | None = None


def copies_in(bundle: BundleData, layout: Layout) -> list[Copy]:
    reader, sources = bundle.reader, source_files(bundle)
    read = [file for file in files_read(bundle) if file.copy or file.kind == "code"]
    found = [_source(reader, layout, file) for file in sources if file.stored or not is_cell(file)]
    for file in read:
        content, reason = _content(reader, file.copy, file.reason)
        content = content and as_it_was_saved(content, file.sha256)
        kind: Literal["source", "config"] = "source" if file.kind == "code" else "config"
        old = old_path(file.path, layout)
        found.append(Copy(file.path, kind, place_of(file.path, layout), content, reason, old))
    copies: dict[PurePosixPath, Copy] = {}
    for copy in (*found, *_given_config(bundle, layout)):
        if copy.place not in copies or copies[copy.place].content is None:
            copies[copy.place] = copy
    return list(copies.values())


def old_path(name: str, layout: Layout) -> OldPath:
    """A byte that is not UTF-8 is written as an escape."""
    if os.name == "posix":
        name = _ESCAPED_BYTE.sub(lambda escape: chr(int(escape[1], 16)), name)
    return layout.file(name)


def place_of(name: str, layout: Layout) -> PurePosixPath:
    """An export writes no `..`, so one is left for the destination to refuse."""
    return PurePosixPath(name) if ".." in name.split("/") else layout.place(old_path(name, layout))


def refuse_too_much(bundle: BundleData) -> None:
    names = [file.stored for file in source_files(bundle)]
    names += [file.copy for file in files_read(bundle)]
    if len(names) > MAX_FILES:
        raise BundleError(f"nothing was restored: the bundle lists over {MAX_FILES:,} files")
    if sum(bundle.reader.size(name) or 0 for name in names if name) > MAX_TOTAL_BYTES:
        limit = format_size(MAX_TOTAL_BYTES)
        raise BundleError(f"nothing was restored: the bundle's source and configs are over {limit}")


def _source(reader: BundleReader, layout: Layout, file: SourceFile) -> Copy:
    content, reason = _content(reader, file.stored, file.reason)
    if file.stored and is_cell(file):
        place = PurePosixPath(file.stored.removeprefix("source/"))
        return Copy(file.path, "source", place, content, reason)
    content = content and as_its_coding_line_says(content)
    old = old_path(file.path, layout)
    return Copy(file.path, "source", place_of(file.path, layout), content, reason, old)


def _content(
    reader: BundleReader, stored: str | None, reason: str | None
) -> tuple[bytes | None, str | None]:
    if not stored:
        return None, f"it was not stored: {reason}" if reason else "it was not stored"
    if reader.is_omitted(stored):
        return None, "it was left out of the zip"
    if (size := reader.size(stored)) is None:
        return None, "it is missing from the bundle"
    if size > MAX_FILE_BYTES:
        return None, "it is larger than any file that an export stores"
    return reader.read_bytes(stored), None


def _given_config(bundle: BundleData, layout: Layout) -> Iterator[Copy]:
    """An older bundle stores no config file, but has the path and values of one that was given."""
    config = bundle.config
    if bundle.files_read is not None or config is None or not config.source:
        return
    content, suffix = None, PurePosixPath(config.source).suffix.lower()
    if suffix in (".yaml", ".yml"):
        content, _ = _content(bundle.reader, "config.yaml", None)
    elif suffix == ".json":
        with suppress(TypeError, ValueError):
            content = json.dumps(config.config, indent=2).encode() + b"\n"
    if content is not None:
        old = layout.typed(config.source)
        yield Copy(config.source, "settings", layout.place(old), content, old_path=old)
