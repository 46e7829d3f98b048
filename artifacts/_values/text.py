"""Text, names and sizes made fit for files and terminals."""

import hashlib
import os
import re

_MAX_NAME_BYTES = 120
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_TERMINAL_CODES = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)")
_SURROGATE = re.compile("[\ud800-\udfff]")
_UNSAFE_IN_NAME = re.compile(r"[^\w.+@-]+")
_WINDOWS_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)")
_UNPRINTABLE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def well_formed(text: str) -> str:
    """Text that UTF-8 can hold: lone surrogates, left by undecodable bytes, become U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def safe_file_name(text: str) -> str:
    """One visible path component that Linux, macOS and Windows all accept."""
    name = _UNSAFE_IN_NAME.sub("_", text).lstrip(".-").rstrip(".") or "unnamed"
    name = re.sub(r"\.{2,}", ".", name)
    if _WINDOWS_DEVICE.match(name):
        name = f"_{name}"
    encoded = name.encode()
    if len(encoded) <= _MAX_NAME_BYTES:
        return name
    # The digest keeps long names apart, and the end keeps their suffix.
    start = encoded[: _MAX_NAME_BYTES - 34].decode(errors="ignore")
    end = encoded[-24:].decode(errors="ignore")
    return f"{start}-{hashlib.sha256(encoded).hexdigest()[:8]}-{end}"


def printable(text: str) -> str:
    """Escape control and bidirectional characters. Newlines and tabs stay."""
    return _UNPRINTABLE.sub(lambda match: ascii(match.group())[1:-1], text)


def one_line(text: object) -> str:
    return printable(str(text)).replace("\n", "\\n").replace("\t", " ")


def shorten(text: str, limit: int) -> str:
    """Only for text that is redacted already: half a secret would escape its pattern."""
    return text if len(text) <= limit else text[: limit - 1] + "…"


def format_size(size: int) -> str:
    """In decimal units, as GitHub states its limits."""
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:.1f}".removesuffix(".0") + f" {unit}"
    return f"{size} B"


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def without_addresses(text: str) -> str:
    """A repr without the part that differs from one process to the next."""
    return _ADDRESS.sub("", text)


def unique_name(name: str, taken: set[str]) -> str:
    """Adds it to `taken`. Names that differ only in case collide on macOS and Windows."""
    stem, suffix = os.path.splitext(name)
    number = 1
    while name.casefold() in taken:
        number += 1
        name = f"{stem}-{number}{suffix}"
    taken.add(name.casefold())
    return name


def as_displayed(output: str) -> str:
    """Output as a terminal left it: no colour codes, and each progress bar in its last state."""
    lines = _TERMINAL_CODES.sub("", output).split("\n")
    return "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
