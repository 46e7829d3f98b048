"""Tells text from binary and tensor data, and redacts text as it streams past."""

import codecs
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath
from typing import IO

CHUNK_BYTES = 1 << 22
_TENSOR_SUFFIXES = frozenset(
    [
        ".arrow",
        ".bin",
        ".ckpt",
        ".distcp",
        ".feather",
        ".ggml",
        ".gguf",
        ".h5",
        ".hdf5",
        ".joblib",
        ".keras",
        ".mat",
        ".msgpack",
        ".npy",
        ".npz",
        ".onnx",
        ".parquet",
        ".pb",
        ".pickle",
        ".pkl",
        ".pt",
        ".pt2",
        ".pte",
        ".pth",
        ".ptl",
        ".safetensors",
        ".tflite",
    ]
)
_TEXT_SUFFIXES = frozenset(
    [".csv", ".json", ".jsonl", ".log", ".md", ".patch", ".py", ".txt", ".yaml", ".yml"]
)
_WIDE_ENCODINGS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
HEAD_BYTES = 8192
# More than a private key, the longest secret.
_HELD_BACK = 40_000


def is_tensor_file(name: str, head: bytes = b"") -> bool:
    """By suffix, or by the first bytes of a NumPy, safetensors, GGUF, HDF5 or pickled file."""
    return (
        PurePosixPath(name).suffix.lower() in _TENSOR_SUFFIXES
        or head.startswith(
            (b"\x93NUMPY", b"GGUF", b"\x89HDF", b"\x80\x02", b"\x80\x04", b"\x80\x05")
        )
        or head[4:10] == b'\0\0\0\0{"'
        or (head.startswith(b"PK\3\4") and (b"data.pkl" in head[:512] or b".npy" in head[:512]))
    )


def text_encoding(name: str, head: bytes) -> str | None:
    """None for binary content."""
    for mark, encoding in _WIDE_ENCODINGS:
        if head.startswith(mark):
            sample = codecs.getincrementaldecoder(encoding)("replace").decode(head)
            return None if "\0" in sample or "\ufffd" in sample else encoding
    if b"\0" not in head or PurePosixPath(name).suffix.lower() in _TEXT_SUFFIXES:
        return "utf-8"
    return None


def chunks_of(stream: IO[bytes]) -> Iterator[bytes]:
    while chunk := stream.read(CHUNK_BYTES):
        yield chunk


def redacted_chunks(
    stream: IO[bytes], encoding: str, redact: Callable[[str], str]
) -> Iterator[bytes]:
    """UTF-16 and UTF-32 become UTF-8. In other text, bytes that are not UTF-8 pass unchanged."""
    errors = "surrogateescape" if encoding == "utf-8" else "replace"
    decoder = codecs.getincrementaldecoder(encoding)(errors)
    pending = ""
    for chunk in chunks_of(stream):
        pending += decoder.decode(chunk)
        if len(chunk) == CHUNK_BYTES:
            cut = _safe_cut(pending)
            yield redact(pending[:cut]).encode(errors="surrogateescape")
            pending = pending[cut:]
    yield redact(pending + decoder.decode(b"", final=True)).encode(errors="surrogateescape")


def _safe_cut(text: str) -> int:
    """A place near the end that is not inside a secret."""
    earliest = max(len(text) - _HELD_BACK, 0)
    if (key_start := text.rfind("-----BEGIN", earliest)) >= 0:
        return key_start
    for boundary in ("\n", ", ", ",", " "):
        if (position := text.rfind(boundary, earliest)) >= 0:
            return position + len(boundary)
    return earliest
