"""The files of a bundle, in a folder or in a zip. Neither is trusted."""

import copy
import os
import stat
import struct
import unicodedata
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from .._values.text import format_size, one_line
from .manifest import MANIFEST, MAX_FILES, is_inside

MAX_TEXT_BYTES = 64 * 10**6
MAX_EXPANDED_BYTES = 64 * 10**9
# Any zip may expand to the first; beyond it, only by the second times its own size.
FREE_EXPANSION_BYTES = 500 * 10**6
MAX_EXPANSION_RATIO = 100
_MAX_DIRECTORY_BYTES = 16 * 10**6

# What reading a damaged file or zip can raise.
READ_ERRORS = (
    *(OSError, ValueError, EOFError, NotImplementedError, OverflowError),
    *(zipfile.BadZipFile, zlib.error, struct.error),
)
_UTF8_NAME_FLAG = 0x800
_ENCRYPTED_FLAG = 0x1


def is_system_litter(name: str) -> bool:
    parts = name.split("/")
    return (
        "__MACOSX" in parts
        or parts[-1] in (".DS_Store", "Thumbs.db", "desktop.ini")
        or parts[-1].startswith("._")
    )


class Folder:
    def __init__(self, path: Path) -> None:
        # Absolute, since the program may change its directory while it holds a Bundle.
        self._root = Path(os.path.abspath(path))
        self.name = self._root.name

    def size(self, name: str) -> int | None:
        """None unless this is a plain file, reached through no link."""
        path = self._root
        try:
            for part in name.split("/"):
                path = path / part
                status = path.lstat()
                if stat.S_ISLNK(status.st_mode):
                    return None
        except (OSError, ValueError):
            return None
        return status.st_size if stat.S_ISREG(status.st_mode) else None

    def names(self) -> list[str]:
        """Everything but real folders: links are listed, and never followed."""
        found, pending = [], [""]
        while pending:
            prefix = pending.pop()
            with os.scandir(self._root / prefix) as entries:
                for entry in entries:
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(f"{prefix}{entry.name}/")
                    else:
                        found.append(prefix + entry.name)
        return sorted(found)

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        with open(self._root / name, "rb") as stream:
            yield stream


class Zip:
    """Raises ValueError with the reason for a zip that is unsafe or past a limit."""

    def __init__(self, path: Path) -> None:
        _check_directory_size(path)
        # Closed with this object. Parsing the directory anew for each file would be quadratic.
        self._archive = zipfile.ZipFile(path)
        entries = _checked_entries(self._archive.infolist(), path.stat().st_size)
        self._bundles = _bundles(entries)
        for files in self._bundles.values():
            for name, entry in files.items():
                is_parsed = name == MANIFEST or name.startswith("data/")
                if is_parsed and entry.file_size > MAX_TEXT_BYTES:
                    limit = format_size(MAX_TEXT_BYTES)
                    raise ValueError(f"{one_line(name)} expands to more than {limit}")
        # The folder's name inside the zip: of an output directory, its newest bundle's.
        self.name = max(self._bundles, key=lambda name: (len(name), name))
        self._entries = self._bundles[self.name]

    def neighbours(self) -> list["Zip"]:
        """Every bundle beside this one in the zip, and itself."""
        found = []
        for name, entries in self._bundles.items():
            found.append(copy.copy(self))
            found[-1].name, found[-1]._entries = name, entries
        return found

    def size(self, name: str) -> int | None:
        entry = self._entries.get(_composed(name))
        return None if entry is None else entry.file_size

    def names(self) -> list[str]:
        return sorted(self._entries)

    @contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        with self._archive.open(self._entries[_composed(name)]) as stream:
            yield stream


def _check_directory_size(path: Path) -> None:
    """`zipfile` builds an object for each entry before their number can be asked."""
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - 66_000, 0))
        tail = file.read()
    for signature, offset, width in ((b"PK\6\6", 40, 8), (b"PK\5\6", 12, 4)):
        start = tail.rfind(signature)
        size = int.from_bytes(tail[start + offset : start + offset + width], "little")
        is_zip64_record = signature == b"PK\6\6"
        if start < 0 or (is_zip64_record and tail[start + 56 : start + 60] != b"PK\6\7"):
            continue
        if size > _MAX_DIRECTORY_BYTES and (is_zip64_record or size != 0xFFFFFFFF):
            raise ValueError(f"its list of files is over {format_size(_MAX_DIRECTORY_BYTES)}")


def _checked_entries(entries: list[zipfile.ZipInfo], size: int) -> dict[str, zipfile.ZipInfo]:
    if len(entries) > MAX_FILES:
        raise ValueError(f"it holds more than {MAX_FILES:,} files")
    expanded = sum(entry.file_size for entry in entries)
    if expanded > min(max(FREE_EXPANSION_BYTES, size * MAX_EXPANSION_RATIO), MAX_EXPANDED_BYTES):
        raise ValueError(f"its {format_size(size)} would expand to {format_size(expanded)}")
    files = {}
    for entry in entries:
        name = _entry_name(entry)
        if name in ("", "/"):
            continue
        shown = one_line(name[:80])
        if not is_inside(name.removesuffix("/")) or stat.S_ISLNK(entry.external_attr >> 16):
            raise ValueError(f"its entry {shown} points outside the bundle")
        if name.endswith("/"):
            continue
        if name in files:
            raise ValueError(f"it holds {shown} twice")
        if entry.flag_bits & _ENCRYPTED_FLAG:
            raise ValueError("it is encrypted; unpack it first")
        # `zipfile` puts no bound on what one read of bzip2 or LZMA expands to.
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError("it is not compressed with deflate; unpack it first")
        files[name] = entry
    return files


def _entry_name(entry: zipfile.ZipInfo) -> str:
    name = entry.filename
    if not entry.flag_bits & _UTF8_NAME_FLAG:
        # macOS writes UTF-8 names without saying so.
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return _composed(name.replace("\\", "/").removeprefix("./"))


def _composed(name: str) -> str:
    return unicodedata.normalize("NFC", name)


def _bundles(entries: dict[str, zipfile.ZipInfo]) -> dict[str, dict[str, zipfile.ZipInfo]]:
    """The outermost bundles' files by folder, without the folders that re-packing put above."""
    prefixes = [name[: -len(MANIFEST)] for name in entries if name.split("/")[-1] == MANIFEST]
    if not prefixes:
        raise ValueError(f"it holds no {MANIFEST}")
    newest = max(prefixes, key=lambda prefix: (-prefix.count("/"), len(prefix), prefix))
    if not newest:
        return {"": entries}
    above = newest[: newest.rfind("/", 0, -1) + 1]
    folders: dict[str, dict[str, zipfile.ZipInfo]] = {}
    for name, entry in entries.items():
        if name.startswith(above):
            folder, _, inside = name.removeprefix(above).partition("/")
            folders.setdefault(folder, {})[inside] = entry
    return {folder: files for folder, files in folders.items() if MANIFEST in files}
