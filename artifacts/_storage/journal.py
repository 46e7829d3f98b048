"""The note that an unfinished bundle keeps of who writes it and of each file, as it is written.

The manifest is replaced only between stages. After a kill, the journal still tells our files from
the user's, and tensor data from the rest.
"""

import hashlib
import json
import os
import platform
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._records.manifest import FileEntry
from .._values import jsonform
from .manifest import GITIGNORE, MAX_FILES, checked_file_entry, is_inside

JOURNAL = ".journal"
# A file on its way in, and room held back so that a full disk still takes the last manifest.
PARTIAL = ".partial"
RESERVE = ".reserve"
SCRATCH = frozenset({JOURNAL, PARTIAL, RESERVE})

_MAX_BYTES = 32_000_000
# No process can be looked up on another machine: its export is over after a silence this long.
_SILENT_SECONDS = 3600


def begin(folder: Path) -> None:
    _append(folder, {"pid": os.getpid(), "host": _host()})


def note_file(folder: Path, name: str, entry: FileEntry) -> None:
    _append(folder, {"file": name, "entry": entry})


def noted_files(folder: Path) -> dict[str, FileEntry]:
    return {
        record["file"]: checked_file_entry(record.get("entry"))
        for record in _records(folder)
        if isinstance(record.get("file"), str)
        and is_inside(record["file"])
        and os.path.isfile(folder / record["file"])
    }


def was_only_claimed(folder: Path) -> bool:
    """Whether the writer died between making the folder and its first manifest."""
    if not os.path.isfile(folder / JOURNAL):
        return False
    return set(os.listdir(folder)) <= SCRATCH | {GITIGNORE}


def is_being_written(folder: Path) -> bool:
    import psutil

    try:
        last_written = (folder / JOURNAL).stat().st_mtime
    except OSError:
        return False
    writers = [record for record in _records(folder) if type(record.get("pid")) is int]
    if not writers or writers[-1].get("host") != _host():
        return time.time() - last_written < _SILENT_SECONDS
    try:
        process = psutil.Process(writers[-1]["pid"])
        # A younger process only inherited the number. The margin is for a file server's clock.
        is_same = process.create_time() < last_written + _SILENT_SECONDS
        return is_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.AccessDenied:
        return True
    except (psutil.NoSuchProcess, ValueError, OverflowError):
        return False


def _host() -> str:
    """Hashed, because an unfinished folder may be shared too."""
    return hashlib.sha256(os.fsencode(platform.node())).hexdigest()[:16]


def _append(folder: Path, record: dict[str, Any]) -> None:
    # The newline comes first, to end a line that a kill or a full disk cut short.
    with open(folder / JOURNAL, "a", encoding="ascii") as file:
        file.write("\n" + json.dumps(record))


def _records(folder: Path) -> list[dict[str, Any]]:
    path = folder / JOURNAL
    records = []
    with suppress(OSError):
        if path.is_file() and not path.is_symlink() and path.stat().st_size <= _MAX_BYTES:
            for line in path.read_bytes().split(b"\n", MAX_FILES)[:MAX_FILES]:
                with suppress(ValueError):
                    records.append(jsonform.loads(line))
    return [record for record in records if isinstance(record, dict)]
