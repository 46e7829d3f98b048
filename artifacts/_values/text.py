"""Text, names, counts and sizes made fit for files and terminals."""

import hashlib
import math
import os
import re
from collections.abc import Iterable
from itertools import groupby

_MAX_NAME_BYTES = 120
_SIZE_UNITS = ("B", "kB", "MB", "GB", "TB", "PB", "EB")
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


def plural(count: int, noun: str, *, grouped: bool = True) -> str:
    """As in "1 batch" and "2,048 batches". Only a `grouped` count has the comma."""
    ending = "" if count == 1 else "es" if noun.endswith(("ch", "ss")) else "s"
    return f"{count:{',' if grouped else ''}} {noun}{ending}"


def with_article(noun: str) -> str:
    return f"{'an' if re.match(r'(?i)[aeio]|nd|html|hdf', noun) else 'a'} {noun}"


def listed(items: Iterable[object], most: int = 4) -> str:
    """As in "a, b and c", or "a, b and 7 more"."""
    words = [str(item) for item in items]
    if len(words) > most:
        words[most:] = [f"{len(words) - most} more"]
    return " and ".join(part for part in (", ".join(words[:-1]), *words[-1:]) if part)


def ranges(ranks: list[int], most: int = 12) -> str:
    """As in "0-5, 7, 9-1023", of ranks in order."""
    runs = [[r for _, r in run] for _, run in groupby(enumerate(ranks), lambda x: x[1] - x[0])]
    shown = [str(run[0]) if len(run) == 1 else f"{run[0]}-{run[-1]}" for run in runs[:most]]
    rest = sum(map(len, runs[most:]))
    return ", ".join(shown) + (f" and {rest:,} more" if rest else "")


def named_ranks(ranks: list[int], most: int = 12) -> str:
    return f"rank{'s' if len(ranks) > 1 else ''} {ranges(ranks, most)}"


def format_shape(sizes: Iterable[object] | None) -> str:
    return f"[{', '.join(map(str, sizes or ()))}]"


def format_size(size: float, *, prose: bool = False) -> str:
    """In decimal units, as GitHub states its limits: "12.3 MB", up to GB.

    For `prose`, three digits and any unit, since a failed allocation can be of any size.
    """
    units = ("bytes", *_SIZE_UNITS[1:]) if prose else _SIZE_UNITS[:4]
    # At three digits, 999.6 kB is 1 MB.
    rounded = float(f"{size:.3g}") if prose else size
    power = sum(rounded >= 1000**exponent for exponent in range(1, len(units)))
    amount = size / 1000**power
    figure = f"{amount:.3g}" if prose else f"{amount:.1f}".removesuffix(".0")
    return f"{figure} {units[power]}"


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


def number(value: float | None) -> str:
    if value is None:
        return "unknown"
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else str(value)
    if value == int(value) and abs(value) < 1e7:
        return str(int(value))
    return f"{value:.0f}" if 1000 <= abs(value) < 1e7 else f"{value:.4g}"


def span(low: float | None, high: float | None) -> str:
    return number(low) if low == high else f"{number(low)} to {number(high)}"


def code(text: object) -> str:
    return "`" + str(text).replace("`", "'") + "`"


def codes(items: Iterable[object], most: int = 4) -> str:
    return listed(map(code, items), most)
