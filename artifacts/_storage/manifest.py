"""manifest.json: how a new one looks, and how one from a stranger is checked."""

import re
from datetime import datetime, timezone
from typing import Any, cast

from .._containment import MAX_FAULTS, Fault
from .._records.manifest import FileEntry, Manifest, SectionEntry
from .._values import jsonform
from .._values.text import one_line
from .._version import __version__

FORMAT_VERSION = 1
PRODUCER = "torch-debug-artifacts"
MANIFEST = "manifest.json"
GITIGNORE = ".gitignore"
MAX_FILES = 50_000
MAX_NAME_LENGTH = 1024

_DRIVE = re.compile(r"[A-Za-z]:")


def new_manifest() -> Manifest:
    return {
        "format_version": FORMAT_VERSION,
        "complete": False,
        "producer": {"name": PRODUCER, "version": __version__},
        "time": datetime.now(timezone.utc).isoformat(timespec="milliseconds"),
        "ids": {"attempt": None, "signature": None, "config_hash": None},
        "rank": None,
        "run": None,
        "sections": {},
        "files": {},
        "redactions": [],
        "faults": [],
    }


def file_entry(sha256: str | None, size: int, tensor_data: bool = False) -> FileEntry:
    return {"sha256": sha256, "size": size, "tensor_data": tensor_data, "omitted": False}


def is_inside(name: str) -> bool:
    """Whether a name with forward slashes stays inside the bundle on every system."""
    return (
        len(name) <= MAX_NAME_LENGTH
        and not ("\\" in name or "\0" in name or _DRIVE.match(name))
        and all(part.strip(". ") and not _DRIVE.match(part) for part in name.split("/"))
    )


def parse_manifest(raw: bytes) -> Manifest:
    """Every field that we know comes back with its type; others pass through.

    Raises ValueError with the reason if this is no manifest of ours, or an unsafe one.
    """
    found = jsonform.loads(raw)
    version = found.get("format_version") if isinstance(found, dict) else None
    if type(version) is not int or version < 1:
        raise ValueError("it has no format_version")
    files = _typed(found, "files", dict, {})
    if len(files) > MAX_FILES:
        raise ValueError(f"it lists more than {MAX_FILES:,} files")
    for name in files:
        if not is_inside(name):
            raise ValueError(f"it names a file outside the bundle: {one_line(name[:80])}")
    known: Manifest = {
        "format_version": version,
        "complete": found.get("complete") is True,
        "producer": _texts(found.get("producer"), "name", "version"),
        "time": _typed(found, "time", str),
        "ids": _texts(found.get("ids"), "attempt", "signature", "config_hash"),
        "rank": _typed(found, "rank", int),
        "run": _typed(found, "run", dict),
        "sections": {
            name: _section(entry) for name, entry in _typed(found, "sections", dict, {}).items()
        },
        "files": {name: checked_file_entry(entry) for name, entry in files.items()},
        "redactions": [
            entry
            for entry in _typed(found, "redactions", list, [])
            if _typed(entry, "kind", str) and _typed(entry, "count", int)
        ],
        "faults": [_fault(entry) for entry in _typed(found, "faults", list, [])[:MAX_FAULTS]],
    }
    return cast(Manifest, found | known)


def checked_file_entry(entry: Any) -> FileEntry:
    fields = _texts(entry, "sha256")
    size = _typed(entry, "size", int, 0)
    fields["size"] = size if 0 <= size < 2**63 else 0
    fields |= {key: bool(fields.get(key)) for key in ("tensor_data", "omitted")}
    if names := [name for name in _typed(entry, "withheld", list, []) if type(name) is str]:
        fields["withheld"] = names
    else:
        fields.pop("withheld", None)
    return cast(FileEntry, fields)


def _section(entry: Any) -> SectionEntry:
    fields = _texts(entry, "reason")
    fields["status"] = _typed(entry, "status", str, "failed")
    fields["seconds"] = _typed(entry, "seconds", float, 0.0)
    if not _typed(entry, "heading", str):
        fields.pop("heading", None)
    return cast(SectionEntry, fields)


def _fault(entry: Any) -> Fault:
    fields = _texts(entry) | {"count": _typed(entry, "count", int, 1)}
    fields |= {key: _typed(entry, key, str, "") for key in ("where", "error", "traceback")}
    return cast(Fault, fields)


def _typed(mapping: Any, key: str, kind: type, default: Any = None) -> Any:
    value = mapping.get(key) if isinstance(mapping, dict) else None
    return value if type(value) is kind else default


def _texts(mapping: Any, *keys: str) -> Any:
    others = mapping if isinstance(mapping, dict) else {}
    return {**others, **{key: _typed(mapping, key, str) for key in keys}}
