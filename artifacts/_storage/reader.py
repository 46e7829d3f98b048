"""Reads one bundle, from a folder or a zip, without trusting it."""

from __future__ import annotations

import copy
import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from .._containment import describe, is_strict
from .._records.manifest import FileEntry, Manifest, Status
from .._values import jsonform
from .._values.text import format_size, one_line
from ..errors import ArtifactsError, BundleError
from . import journal
from .containers import MAX_TEXT_BYTES, READ_ERRORS, Folder, Zip, is_system_litter
from .content import chunks_of, is_tensor_file
from .manifest import FORMAT_VERSION, GITIGNORE, MANIFEST, is_inside, new_manifest, parse_manifest


class BundleReader:
    def __init__(self, path: Path, files: Folder | Zip) -> None:
        self.path = path
        self.manifest: Manifest = {**new_manifest(), "time": None}
        # Grows as damaged files are met.
        self.warnings: list[str] = []
        self._files = files
        self._data: dict[str, Any] = {}
        self._replaced: Mapping[str, bytes] = {}

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> BundleReader:
        path = Path(path)
        if not os.path.exists(path):
            raise BundleError(f"no bundle at {one_line(path)}: there is no such file or folder")
        try:
            if not (path.is_dir() or path.is_file()):
                raise ValueError("it is neither a folder nor a zip")
            reader = cls(path, Folder(path) if path.is_dir() else Zip(path))
            reader._load_manifest()
        except READ_ERRORS as error:
            raise BundleError(f"cannot read {one_line(path)}: {_reason(error)}") from None
        return reader

    @property
    def is_zip(self) -> bool:
        return isinstance(self._files, Zip)

    @property
    def folder_name(self) -> str:
        """In a zip, the name of the folder inside it; empty if there is none."""
        return self._files.name

    def bundles_in_zip(self) -> list[BundleReader]:
        """All that can be read of a zipped run or output directory."""
        readers = []
        for files in self._files.neighbours() if isinstance(self._files, Zip) else ():
            with suppress(*READ_ERRORS, BundleError):
                reader = BundleReader(self.path, files)
                reader._load_manifest()
                readers.append(reader)
        return readers

    @property
    def holds_tensor_data(self) -> bool:
        return any(self.is_tensor_data(name) and self.has(name) for name in self.manifest["files"])

    def is_tensor_data(self, name: str) -> bool:
        entry = self.manifest["files"].get(name)
        return (entry is not None and entry["tensor_data"]) or is_tensor_file(name)

    def is_omitted(self, name: str) -> bool:
        """Whether a zip was packed without it."""
        entry = self.manifest["files"].get(name)
        return entry is not None and entry["omitted"]

    def sha256(self, name: str) -> str | None:
        entry = self.manifest["files"].get(name)
        return None if entry is None else entry["sha256"]

    def status_of(self, section: str) -> Status | None:
        """None if the export did not reach it."""
        entry = self.manifest["sections"].get(section)
        return None if entry is None else entry["status"]

    def reason_of(self, section: str) -> str | None:
        entry = self.manifest["sections"].get(section)
        return None if entry is None else entry["reason"]

    def has(self, name: str) -> bool:
        return self.size(name) is not None

    def size(self, name: str) -> int | None:
        if not is_inside(name) or self.is_omitted(name):
            return None
        return len(self._replaced[name]) if name in self._replaced else self._files.size(name)

    def chunks(self, name: str) -> Iterator[bytes]:
        """A file of any size, in bounded memory."""
        if not self.has(name):
            raise BundleError(f"{one_line(self.path)} has no file {one_line(name)}")
        if name in self._replaced:
            yield self._replaced[name]
            return
        try:
            with self._files.open(name) as stream:
                yield from chunks_of(stream)
        except READ_ERRORS as error:
            where = f"{one_line(name)} in {one_line(self.path)}"
            raise BundleError(f"cannot read {where}: {_reason(error)}") from None

    def read_bytes(self, name: str) -> bytes:
        return b"".join(self.chunks(name))

    def read_text(self, name: str) -> str | None:
        """None if the file is absent, or (with a warning) unreadable or too large."""
        raw = self._read_bounded(name)
        return None if raw is None else raw.decode(errors="replace")

    def data(self, section: str) -> Any | None:
        """Decoded data/<section>.json, shared between callers. None if absent or damaged."""
        name = f"data/{section}.json"
        if section not in self._data and (raw := self._read_bounded(name)) is not None:
            try:
                self._data[section] = _checked_section(section, jsonform.loads(raw))
            except ValueError as error:
                self._data[section] = None
                self._warn(f"{one_line(name)} is damaged and was ignored: {_reason(error)}")
        return self._data.get(section)

    def damaged_files(self, *, tensor_data: bool = True) -> list[str]:
        """The files that the manifest promises and that are missing or have another hash."""
        return [
            name
            for name in self.manifest["files"]
            if (tensor_data or not self.is_tensor_data(name)) and self.is_damaged(name)
        ]

    def is_damaged(self, name: str) -> bool:
        entry = self.manifest["files"].get(name)
        return entry is not None and not entry["omitted"] and not self._matches(name, entry)

    def unlisted_files(self) -> list[str]:
        """Files that we did not put here."""
        ours = {*self.manifest["files"], *journal.SCRATCH, MANIFEST, GITIGNORE}
        try:
            names = self._files.names()
        except OSError as error:
            raise BundleError(f"cannot read {one_line(self.path)}: {_reason(error)}") from None
        return [name for name in names if name not in ours and not is_system_litter(name)]

    def extract(self, directory: Path) -> None:
        """Copy the manifest and the files that it lists into an empty directory."""
        try:
            for name in filter(self.has, [MANIFEST, *self.manifest["files"]]):
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                with open(directory / name, "wb") as file:
                    file.writelines(self.chunks(name))
        except (OSError, ValueError) as error:
            raise BundleError(f"cannot unpack {one_line(self.path)}: {_reason(error)}") from None

    def with_manifest(
        self, manifest: Manifest, replaced: Mapping[str, bytes] | None = None
    ) -> BundleReader:
        """The same files as another manifest presents them, some with other content."""
        view = copy.copy(self)
        view._replaced = {**self._replaced, **(replaced or {})}
        view.manifest, view.warnings, view._data = manifest, list(self.warnings), {}
        return view

    @contextmanager
    def expecting_edits(self) -> Iterator[None]:
        """Around code that relies on the data's shape, which an edit can have changed."""
        try:
            yield
        except ArtifactsError:
            raise
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            edited = [
                name for name in self.damaged_files(tensor_data=False) if name.startswith("data/")
            ]
            if not edited and is_strict():
                raise
            cause = f"{edited[0]} was edited" if edited else "its data has an unexpected form"
            reason = one_line(f"{self.path}: {cause} ({describe(error)[:200]})")
            raise BundleError(f"cannot read {reason}") from error

    def _load_manifest(self) -> None:
        size = self._files.size(MANIFEST)
        if size is None:
            if self.is_zip or not journal.was_only_claimed(self.path):
                raise ValueError(f"it is not a bundle, as it has no {MANIFEST}")
        elif size > MAX_TEXT_BYTES:
            raise ValueError(f"{MANIFEST} is over {format_size(MAX_TEXT_BYTES)}")
        else:
            try:
                self.manifest = parse_manifest(self.read_bytes(MANIFEST))
            except ValueError as error:
                raise ValueError(f"{MANIFEST} is not valid: {error}") from None
        if not self.is_zip:
            self.manifest["files"].update(journal.noted_files(self.path))
        if (version := self.manifest["format_version"]) > FORMAT_VERSION:
            self._warn(
                f"this bundle has format {version}, newer than the format {FORMAT_VERSION} that "
                "this version reads; upgrade to see all of it"
            )
        if not self.manifest["complete"]:
            self._warn("this bundle is incomplete: its export was cut short or is still running")

    def _read_bounded(self, name: str) -> bytes | None:
        size = self.size(name)
        entry = self.manifest["files"].get(name)
        if size is None:
            if entry and not entry["omitted"]:
                self._warn(f"{one_line(name)} is missing, or is not a plain file")
            return None
        if size > MAX_TEXT_BYTES:
            self._warn(f"{one_line(name)} is over {format_size(MAX_TEXT_BYTES)} and was ignored")
            return None
        try:
            return self.read_bytes(name)
        except BundleError as error:
            self._warn(str(error))
            return None

    def _matches(self, name: str, entry: FileEntry) -> bool:
        if self.size(name) != entry["size"]:
            return False
        digest = hashlib.sha256()
        try:
            for chunk in self.chunks(name):
                digest.update(chunk)
        except BundleError:
            return False
        return bool(digest.hexdigest() == entry["sha256"])

    def _warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)


def _checked_section(section: str, data: Any) -> Any:
    if data is None:
        return None
    if section != "findings" and not isinstance(data, dict):
        raise ValueError("it is not an object")
    if section == "findings" and not (
        isinstance(data, list) and all(isinstance(finding, dict) for finding in data)
    ):
        raise ValueError("it is not a list of findings")
    return data


def _reason(error: Exception) -> str:
    if str(error) == "File is not a zip file":
        return "it is not a zip, or was cut short"
    return one_line(getattr(error, "strerror", None) or str(error) or type(error).__name__)[:300]
