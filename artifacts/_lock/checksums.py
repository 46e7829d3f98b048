"""SHA-256 of a model or a dataset: a file, a folder or tensors, read a piece at a time."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from .. import rng
from .._host import cutoff
from .._host.fingerprints import is_lock_file
from .._host.threads import others_are_at_work
from .._storage.layout import DEFAULT_DIRECTORY
from .._values.array_bytes import array_chunks, has_array_bytes
from .._values.config.canonical import config_hash
from .._values.config.plain import MAX_DEPTH
from .._values.text import dtype_name
from ..errors import LockError

_CHUNK_BYTES = 2**20
_PROGRESS_DELAY_SECONDS = 2.0
# Left by tools, and different on every machine.
_SKIPPED_NAMES = frozenset(
    {
        ".git",
        DEFAULT_DIRECTORY,
        ".cache",
        ".ipynb_checkpoints",
        "__pycache__",
        ".DS_Store",
        "Thumbs.db",
    }
)


def checksum(subject: Any, label: str) -> str:
    """`label` names the subject in errors and on the progress bar."""
    try:
        if isinstance(subject, str | os.PathLike):
            return _of_path(Path(subject).expanduser(), label)
        return _of_object(subject, label)
    except OSError as error:
        raise LockError(f"cannot read the {label} {error.filename}: {error.strerror}") from None


def _of_path(path: Path, label: str) -> str:
    if path.is_dir():
        files = sorted(_files_under(path, frozenset()), key=lambda file: file.parts)
        total = sum(file.stat().st_size for file in files)
        with _progress(label, total) as bar:
            listing = hashlib.sha256()
            for file in files:
                name = os.fsencode(file.relative_to(path).as_posix())
                listing.update(b"%b\0%b\n" % (name, _digest(_file_chunks(file), bar).encode()))
            return listing.hexdigest()
    size = path.stat().st_size
    if not path.is_file():
        raise LockError(f"the {label} {path} is neither a file nor a folder")
    with _progress(label, size) as bar:
        return _digest(_file_chunks(path), bar)


def _files_under(folder: Path, above: frozenset[str]) -> Iterator[Path]:
    """Links are followed, since datasets are often put together from them; loops are not."""
    real = os.path.realpath(folder)
    if real in above:
        return
    for path in folder.iterdir():
        if path.name in _SKIPPED_NAMES:
            continue
        if path.is_dir():
            yield from _files_under(path, above | {real})
        elif path.is_file() and not is_lock_file(path):
            yield path


def _file_chunks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK_BYTES):
            yield chunk


def _of_object(subject: Any, label: str) -> str:
    # Reading a dataset's samples may run its random augmentations.
    may_rewind = sys.modules.get("torch") and not others_are_at_work()
    keep_generators = rng.preserve_state() if may_rewind else nullcontext()
    with keep_generators, _progress(label, None) as bar:
        return _digest(_object_chunks(subject, label, 0), bar)


def _object_chunks(value: Any, label: str, depth: int) -> Iterator[Any]:
    if depth > MAX_DEPTH:
        raise LockError(f"the {label} is nested more than {MAX_DEPTH} levels deep")
    value = _contents(value)
    if has_array_bytes(value) and str(value.dtype) != "object":
        yield _array_header(value)
        yield from array_chunks(value)
    elif isinstance(value, bytes | bytearray):
        yield b"b%d:%b" % (len(value), bytes(value))
    elif isinstance(value, Mapping):
        yield b"{"
        for key in sorted(value, key=_value_hash):
            yield _value_hash(key)
            yield from _object_chunks(value[key], label, depth + 1)
        yield b"}"
    elif _is_indexed(value):
        yield b"["
        for index in range(len(value)):
            yield from _object_chunks(value[index], label, depth + 1)
        yield b"]"
    elif depth == 0 or (hasattr(value, "__iter__") and not isinstance(value, str | Set)):
        raise LockError(
            f"cannot checksum a {type(value).__name__} as the {label}; "
            "pass a file, a folder, tensors, a module or a dataset with a length"
        )
    else:
        yield _value_hash(value)


def _value_hash(value: Any) -> bytes:
    return config_hash([value]).encode()


def _contents(value: Any) -> Any:
    torch = sys.modules.get("torch")
    if torch is not None:
        if isinstance(value, torch.nn.Module):
            from .._torch.modules import clean_name, unwrap

            return {clean_name(name): item for name, item in unwrap(value).state_dict().items()}
        if isinstance(value, torch.utils.data.DataLoader):
            return _contents(value.dataset)
        if type(value) is torch.utils.data.TensorDataset:
            return value.tensors
    if hasattr(type(value), "columns") and hasattr(type(value), "iloc"):
        return {column: value[column].to_numpy() for column in value.columns}
    if hasattr(type(value), "__array_interface__") and not has_array_bytes(value):
        return sys.modules["numpy"].asarray(value) if "numpy" in sys.modules else value.tobytes()
    return value.tolist() if has_array_bytes(value) and str(value.dtype) == "object" else value


def _is_indexed(value: Any) -> bool:
    kind = type(value)
    is_stream = any(cls.__name__ == "IterableDataset" for cls in kind.__mro__)
    is_sized = hasattr(kind, "__len__") and hasattr(kind, "__getitem__")
    return is_sized and not is_stream and not isinstance(value, str)


def _array_header(array: Any) -> bytes:
    try:
        shape = list(array.shape)
    except RuntimeError:  # Lazy and nested tensors have none.
        shape = None
    return f"array {dtype_name(array.dtype)} {shape}:".encode()


def _digest(chunks: Iterable[Any], bar: Any) -> str:
    digest = hashlib.sha256()
    for chunk in chunks:
        cutoff.check()
        digest.update(chunk)
        bar.update(len(chunk))
    return digest.hexdigest()


def _progress(label: str, total_bytes: int | None) -> Any:
    from tqdm import tqdm

    class Bar(tqdm):  # type: ignore[type-arg]
        # tqdm would leave a monitor thread behind in the user's process.
        monitor_interval = 0

    return Bar(
        desc=f"Checksum of the {label}",
        total=total_bytes,
        unit="B",
        unit_scale=True,
        delay=_PROGRESS_DELAY_SECONDS,
        leave=False,
        disable=sys.stderr is None,
    )
