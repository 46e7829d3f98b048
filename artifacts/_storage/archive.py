"""Packs a bundle into a zip that is fit to attach to an issue."""

import copy
import hashlib
import os
import uuid
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from .._values import jsonform
from .._values.names import one_line, well_formed
from ..errors import BundleError
from .containers import FREE_EXPANSION_BYTES
from .manifest import MANIFEST, PRODUCER, file_entry
from .reader import BundleReader

GITHUB_LIMIT_BYTES = 25 * 10**6
TENSOR_DATA = "tensor data"
TOO_LARGE = "too large"
MISSING = "missing"
NOT_OURS = "not part of the export"
LEFT_OUT_EARLIER = "left out of an earlier zip"

# Makes the views (file name -> text) of a bundle.
Render = Callable[[BundleReader], dict[str, str]]
_VIEWS = ("index.html", "report.md")
_ESSENTIAL = ("data/", "replay/", "traceback.txt", "lock.yaml", *_VIEWS)
_BULKY_BYTES = 100_000
# Room for the views and the manifest to grow when they name what was dropped.
_MARGIN_BYTES = 50_000


@dataclass(frozen=True)
class Packed:
    path: Path
    size: int
    # Name -> size in the zip.
    included: dict[str, int]
    # Name -> reason.
    left_out: dict[str, str]
    edited: list[str]


def pack(
    reader: BundleReader,
    path: str | os.PathLike[str] | None,
    render: Render,
    *,
    with_data: bool = False,
    limit: int = GITHUB_LIMIT_BYTES,
) -> Packed:
    """Over `limit`, bulky optional files are dropped, but only if that is enough to fit."""
    left_out = _left_out(reader, with_data)
    target = Path(path or reader.path)
    try:
        target = _target(reader, path)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".artifacts-{uuid.uuid4().hex}.partial")
        try:
            included = _write(reader, partial, left_out, render)
            if dropped := _to_drop(reader, included, partial.stat().st_size - limit):
                left_out.update(dict.fromkeys(dropped, TOO_LARGE))
                included = _write(reader, partial, left_out, render)
            os.replace(partial, target)
        finally:
            with suppress(OSError):
                partial.unlink()
    except OSError as error:
        raise BundleError(
            f"cannot write {one_line(target)} ({error.strerror}); choose another place with -o"
        ) from None
    edited = [name for name in reader.damaged_files() if name in included]
    return Packed(target, target.stat().st_size, included, left_out, edited)


def _left_out(reader: BundleReader, with_data: bool) -> dict[str, str]:
    # Unlisted files never passed redaction.
    reasons = dict.fromkeys(reader.unlisted_files(), NOT_OURS)
    for name, entry in reader.manifest["files"].items():
        if entry["omitted"]:
            reasons[name] = LEFT_OUT_EARLIER
        elif not reader.has(name) and name not in _VIEWS:
            reasons[name] = MISSING
        elif reader.is_tensor_data(name) and not with_data:
            reasons[name] = TENSOR_DATA
    return reasons


def _target(reader: BundleReader, path: str | os.PathLike[str] | None) -> Path:
    source = Path(os.path.abspath(reader.path))
    stem = source.stem if reader.is_zip else source.name
    if path is not None and not os.path.isdir(os.path.expanduser(path)):
        target = Path(os.path.expanduser(path))
        if not _may_write(reader, target):
            raise BundleError(
                f"{one_line(target)} exists and is not an earlier zip of this bundle; "
                "remove it or choose another name"
            )
        return target
    beside = reader.path.parent if reader.path.name == source.name else source.parent
    directory = beside if path is None else Path(os.path.expanduser(path))
    names = (f"{stem}.zip" if number == 1 else f"{stem}-{number}.zip" for number in count(1))
    return next(directory / name for name in names if _may_write(reader, directory / name))


def _may_write(reader: BundleReader, target: Path) -> bool:
    if not os.path.lexists(target):
        return True
    if target.is_symlink() or not target.is_file() or target.samefile(reader.path):
        return False
    stamp, size = _stamp(reader), target.stat().st_size
    with target.open("rb") as file:
        file.seek(max(size - len(stamp), 0))
        # An empty file, as `mktemp` leaves, holds nothing to lose.
        return file.read() in (stamp, b"")


def _stamp(reader: BundleReader) -> bytes:
    """The zip's comment, which is its last bytes: it says which bundle this is."""
    identity = ascii([reader.manifest[field] for field in ("time", "ids", "rank")])
    return f"{PRODUCER} {hashlib.sha256(identity.encode()).hexdigest()[:16]}".encode()


def _write(
    reader: BundleReader, path: Path, left_out: dict[str, str], render: Render
) -> dict[str, int]:
    manifest = copy.deepcopy(reader.manifest)
    files = manifest["files"]
    files.pop(MANIFEST, None)
    for name in files.keys() & left_out.keys():
        files[name]["omitted"] = True
    # The folder's views would link to files that are not here.
    views = {
        name: well_formed(text).encode()
        for name, text in render(reader.with_manifest(manifest)).items()
    }
    for name, content in views.items():
        files[name] = file_entry(hashlib.sha256(content).hexdigest(), len(content))
    sizes = {
        name: reader.size(name) or 0
        for name in files
        if name not in views and name not in left_out and reader.has(name)
    }
    # Zeros compress a thousandfold, and a reader would take a large zip of them for a bomb.
    store_tensors = sum(sizes.values()) > 0.75 * FREE_EXPANSION_BYTES
    with zipfile.ZipFile(path, "w") as archive:
        archive.comment = _stamp(reader)
        for name, content in {MANIFEST: jsonform.dumps(manifest).encode(), **views}.items():
            _add(archive, name, [content], len(content))
        for name, size in sizes.items():
            stored = store_tensors and reader.is_tensor_data(name)
            _add(archive, name, reader.chunks(name), size, stored=stored)
        return {entry.filename: entry.compress_size for entry in archive.infolist()}


def _add(
    archive: zipfile.ZipFile, name: str, chunks: Iterable[bytes], size: int, *, stored: bool = False
) -> None:
    entry = zipfile.ZipInfo(well_formed(name))
    entry.compress_type = zipfile.ZIP_STORED if stored else zipfile.ZIP_DEFLATED
    entry.external_attr = 0o100644 << 16
    entry.file_size = size
    with archive.open(entry, "w") as file:
        for chunk in chunks:
            file.write(chunk)


def _to_drop(reader: BundleReader, included: dict[str, int], excess: int) -> list[str]:
    if excess <= 0:
        return []
    optional = [
        name
        for name, size in included.items()
        if size >= _BULKY_BYTES
        and name != MANIFEST
        and not name.startswith(_ESSENTIAL)
        and not reader.is_tensor_data(name)
    ]
    dropped = []
    for name in sorted(optional, key=included.__getitem__, reverse=True):
        dropped.append(name)
        excess -= included[name]
        if excess + _MARGIN_BYTES <= 0:
            return dropped
    return []
