"""Text and sizes made fit for file names and terminals."""

import hashlib
import re

_MAX_NAME_BYTES = 120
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
