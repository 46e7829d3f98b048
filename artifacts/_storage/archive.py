"""Packs a bundle into a zip that is fit to attach to an issue."""

import copy
import hashlib
import os
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TypeVar

from .._values import jsonform
from .._values.text import one_line, well_formed
from ..errors import BundleError
from .containers import FREE_EXPANSION_BYTES, MAX_TEXT_BYTES
from .data_changes import without_data
from .layout import INDEX, LOCK, PATCH, REPORT
from .manifest import MANIFEST, PRODUCER, file_entry
from .numbering import hide_zips_from_git
from .reader import BundleReader
from .replacing import replacing

_Key = TypeVar("_Key")

GITHUB_LIMIT_BYTES = 25 * 10**6
TENSOR_DATA = "tensor data"
ONLY_DATA = "it changes only data"
TOO_LARGE = "too large"
MISSING = "missing"
NOT_OURS = "not part of the export"
LEFT_OUT_EARLIER = "left out of an earlier zip"

# Makes the views (file name -> text) of a bundle.
Render = Callable[[BundleReader], dict[str, str]]
_VIEWS = (INDEX, REPORT)
_ESSENTIAL = ("data/", "replay/", "traceback.txt", LOCK, *_VIEWS)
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
    # The files whose changes were taken out of a patch.
    withheld: list[str]


@dataclass(frozen=True)
class Destination:
    """What is packed, where its zip goes by default, and the comment that marks that zip."""

    source: Path
    directory: Path
    stem: str
    stamp: bytes


def pack(
    reader: BundleReader,
    path: str | os.PathLike[str] | None,
    render: Render,
    *,
    with_data: bool = False,
    limit: int = GITHUB_LIMIT_BYTES,
) -> Packed:
    """Over `limit`, bulky optional files are dropped, but only if that is enough to fit."""
    reader, withheld = as_shared(reader, with_data)
    left_out = left_out_of(reader, with_data)
    stamp = _stamp(reader)

    def write(partial: Path) -> dict[str, int]:
        with zipfile.ZipFile(partial, "w") as archive:
            archive.comment = stamp
            add_bundle(archive, "", reader, left_out, render)
            return {entry.filename: entry.compress_size for entry in archive.infolist()}

    def shrink(included: dict[str, int], excess: int) -> bool:
        optional = {name: size for name, size in included.items() if is_optional(reader, name)}
        dropped = to_drop(optional, excess)
        left_out.update(dict.fromkeys(dropped, TOO_LARGE))
        return bool(dropped)

    source = Path(os.path.abspath(reader.path))
    beside = reader.path.parent if reader.path.name == source.name else source.parent
    stem = source.stem if reader.is_zip else source.name
    destination = Destination(reader.path, beside, stem, stamp)
    target, included = write_zip(destination, path, write, shrink, limit)
    edited = [name for name in reader.damaged_files() if name in included]
    return Packed(target, target.stat().st_size, included, left_out, edited, withheld)


def write_zip(
    destination: Destination,
    path: str | os.PathLike[str] | None,
    write: Callable[[Path], dict[str, int]],
    shrink: Callable[[dict[str, int], int], bool],
    limit: int,
) -> tuple[Path, dict[str, int]]:
    """Write the zip whole or not at all; a second time if it is too large and can shrink."""
    target = Path(path or destination.source)
    try:
        target = _target(destination, path)
        target.parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as partial:
            included = write(partial)
            if shrink(included, partial.stat().st_size - limit):
                included = write(partial)
    except OSError as error:
        raise BundleError(
            f"cannot write {one_line(target)} ({error.strerror}); choose another place with -o"
        ) from None
    if path is None:
        hide_zips_from_git(target.parent)
    return target, included


def as_shared(reader: BundleReader, with_data: bool) -> tuple[BundleReader, list[str]]:
    """The bundle without the data in its patch, and the files that this concerns."""
    if with_data or PATCH not in reader.manifest["files"] or not reader.has(PATCH):
        return reader, []
    if (reader.size(PATCH) or 0) > MAX_TEXT_BYTES:
        raise BundleError(f"{PATCH} is too large to be searched for data, so it is not ours")
    rest, names = without_data(reader.read_bytes(PATCH).decode(errors="surrogateescape"))
    if not names:
        return reader, []
    content = rest.encode(errors="surrogateescape")
    manifest = copy.deepcopy(reader.manifest)
    entry = manifest["files"][PATCH]
    # An edited patch keeps its hash, so that readers still report it.
    if content and not reader.is_damaged(PATCH):
        entry["sha256"], entry["size"] = hashlib.sha256(content).hexdigest(), len(content)
    entry["omitted"], entry["withheld"] = not content, names
    return reader.with_manifest(manifest, {PATCH: content}), names


def left_out_of(reader: BundleReader, with_data: bool) -> dict[str, str]:
    # Unlisted files never passed redaction.
    reasons = dict.fromkeys(reader.unlisted_files(), NOT_OURS)
    for name, entry in reader.manifest["files"].items():
        if entry["omitted"]:
            reasons[name] = ONLY_DATA if "withheld" in entry else LEFT_OUT_EARLIER
        elif not reader.has(name) and name not in _VIEWS:
            reasons[name] = MISSING
        elif reader.is_tensor_data(name) and not with_data:
            reasons[name] = TENSOR_DATA
    return reasons


def _target(destination: Destination, path: str | os.PathLike[str] | None) -> Path:
    if path is not None and not os.path.isdir(os.path.expanduser(path)):
        target = Path(os.path.expanduser(path))
        if not _may_write(destination, target):
            raise BundleError(
                f"{one_line(target)} exists and is not an earlier zip of this bundle; "
                "remove it or choose another name"
            )
        return target
    directory = destination.directory if path is None else Path(os.path.expanduser(path))
    stem = destination.stem
    names = (f"{stem}.zip" if number == 1 else f"{stem}-{number}.zip" for number in count(1))
    return next(directory / name for name in names if _may_write(destination, directory / name))


def _may_write(destination: Destination, target: Path) -> bool:
    if not os.path.lexists(target):
        return True
    if target.is_symlink() or not target.is_file() or target.samefile(destination.source):
        return False
    stamp, size = destination.stamp, target.stat().st_size
    with target.open("rb") as file:
        file.seek(max(size - len(stamp), 0))
        # An empty file, as `mktemp` leaves, holds nothing to lose.
        return file.read() in (stamp, b"")


def _stamp(reader: BundleReader) -> bytes:
    """The zip's comment, which is its last bytes: it says which bundle this is."""
    identity = ascii([reader.manifest["time"], reader.manifest["ids"], reader.manifest["rank"]])
    return f"{PRODUCER} {hashlib.sha256(identity.encode()).hexdigest()[:16]}".encode()


def add_bundle(
    archive: zipfile.ZipFile,
    prefix: str,
    reader: BundleReader,
    left_out: dict[str, str],
    render: Render | None,
) -> None:
    manifest = copy.deepcopy(reader.manifest)
    files = manifest["files"]
    files.pop(MANIFEST, None)
    for name in files.keys() & left_out.keys():
        files[name]["omitted"] = True
    # The folder's views would link to files that are not here.
    rendered = render(reader.with_manifest(manifest)) if render else {}
    views = {name: well_formed(text).encode() for name, text in rendered.items()}
    for name, content in views.items():
        files[name] = file_entry(hashlib.sha256(content).hexdigest(), len(content))
    sizes = {
        name: reader.size(name) or 0
        for name in files
        if name not in views and name not in left_out and reader.has(name)
    }
    # Zeros compress a thousandfold, and a reader would take a large zip of them for a bomb.
    store_tensors = sum(sizes.values()) > 0.75 * FREE_EXPANSION_BYTES
    for name, content in {MANIFEST: jsonform.dumps(manifest).encode(), **views}.items():
        add_file(archive, prefix + name, [content], len(content))
    for name, size in sizes.items():
        stored = store_tensors and reader.is_tensor_data(name)
        add_file(archive, prefix + name, reader.chunks(name), size, stored=stored)


def add_file(
    archive: zipfile.ZipFile, name: str, chunks: Iterable[bytes], size: int, *, stored: bool = False
) -> None:
    entry = zipfile.ZipInfo(well_formed(name))
    entry.compress_type = zipfile.ZIP_STORED if stored else zipfile.ZIP_DEFLATED
    entry.external_attr = 0o100644 << 16
    entry.file_size = size
    with archive.open(entry, "w") as file:
        for chunk in chunks:
            file.write(chunk)


def is_optional(reader: BundleReader, name: str) -> bool:
    return not (name == MANIFEST or name.startswith(_ESSENTIAL) or reader.is_tensor_data(name))


def to_drop(optional: dict[_Key, int], excess: int) -> list[_Key]:
    """The largest of the bulky files, if leaving them out saves `excess` bytes."""
    if excess <= 0:
        return []
    bulky = [key for key, size in optional.items() if size >= _BULKY_BYTES]
    dropped = []
    for key in sorted(bulky, key=optional.__getitem__, reverse=True):
        dropped.append(key)
        excess -= optional[key]
        if excess + _MARGIN_BYTES <= 0:
            return dropped
    return []
