"""The files that the run has read: the first of each kind one by one, the rest by folder.

Like the rest of the record it takes no lock, so threads may lose a count.
"""

import os
import stat
import sys
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from types import FrameType

from ..sites import is_our_file, is_user_file
from . import folder_counts, record
from .callers import module_of

MAX_LISTED = 1000
MAX_TEXT_BYTES = 256 * 2**10
_MAX_ALL_TEXT_BYTES = 4 * 2**20
_MAX_OF_A_SUFFIX = 200
MAX_ALIKE_IN_A_FOLDER = 20
# A project may keep many of these side by side, and no dataset is made of them.
_HAND_WRITTEN = (".py", ".yaml", ".yml")
TEXT_SUFFIXES = (
    *_HAND_WRITTEN,
    *(".args", ".cfg", ".conf", ".gin", ".ini", ".json", ".json5", ".jsonc", ".toml", ".txt"),
)


@dataclass
class Input:
    """A regular file, as it was when the run first opened it."""

    path: str
    size: int
    changed_ns: int
    # The modules, outside the standard library, between the user's line and the opening.
    libraries: list[str]
    # As Latin-1. Only for a small file that may be a config or code.
    content: str | None = None
    was_written: bool = False
    was_run: bool = False
    # It was opened to fetch one item of a dataset.
    is_sample: bool = False

    @property
    def bytes(self) -> bytes:
        return (self.content or "").encode("latin-1")


listed: dict[str, Input] = {}
# Told of each entry that is new or changed.
listeners: list[Callable[[Input], None]] = []
_tally: Counter[object] = Counter()
_started_ns = 0


def clear() -> None:
    global _started_ns
    _started_ns = time.time_ns()
    listed.clear()
    _tally.clear()
    folder_counts.clear()


def note_read(path: str, caller: FrameType) -> None:
    if folder_counts.is_in_child():
        folder_counts.share(os.path.dirname(path))
    if path in listed:
        return
    folder, suffix = os.path.dirname(path), os.path.splitext(path)[1].lower()
    is_full = len(listed) >= MAX_LISTED or _tally[suffix] >= _MAX_OF_A_SUFFIX
    is_one_of_many = suffix not in _HAND_WRITTEN and _tally[folder, suffix] >= MAX_ALIKE_IN_A_FOLDER
    if is_full or is_one_of_many:
        folder_counts.count(folder)
    elif entry := _describe(path, caller, wants_text=suffix in TEXT_SUFFIXES):
        _tally.update((suffix, (folder, suffix)))
        _add(entry)


def note_run(path: str, caller: FrameType, source: bytes | None = None) -> None:
    """The file's text was run. If `source` was, that must be the file's text."""
    if len(listed) >= MAX_LISTED and path not in listed:
        return
    entry = listed.get(path)
    if entry is None or entry.content is None:
        entry = _describe(path, caller, wants_text=True)
    if entry and not entry.was_run and (source is None or source.split() == entry.bytes.split()):
        entry.was_run = True
        _add(entry)


def _add(entry: Input) -> None:
    listed[entry.path] = entry
    for listener in listeners:
        listener(entry)


def _describe(path: str, caller: FrameType, *, wants_text: bool) -> Input | None:
    """None for what does not exist, and for a pipe, whose content we would take from the run."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    entry = Input(path, status.st_size, status.st_mtime_ns, _libraries(caller))
    # By its time too, since `torch.save` writes in native code.
    is_new = _started_ns < entry.changed_ns <= time.time_ns()
    entry.was_written = is_new or path in record.writes.by_key
    entry.is_sample = _fetches_an_item(caller)
    has_room = entry.size <= min(MAX_TEXT_BYTES, _MAX_ALL_TEXT_BYTES - _tally["bytes"])
    if wants_text and has_room and not entry.is_sample:
        try:
            with open(path, "rb") as file:
                entry.content = file.read(MAX_TEXT_BYTES).decode("latin-1")
        except OSError:
            return entry
        _tally["bytes"] += entry.size
    return entry


def _libraries(frame: FrameType | None) -> list[str]:
    found: dict[str, None] = {}
    while frame is not None and not is_user_file(frame.f_code.co_filename):
        module = module_of(frame)
        is_standard = module.partition(".")[0] in sys.stdlib_module_names
        if not is_standard and not is_our_file(frame.f_code.co_filename):
            found[module] = None
        frame = frame.f_back
    return list(found)


def _fetches_an_item(frame: FrameType | None) -> bool:
    while frame is not None:
        if frame.f_code.co_name == "__getitem__" and is_user_file(frame.f_code.co_filename):
            return True
        if module_of(frame) == "torch.utils.data._utils.fetch":
            return True
        frame = frame.f_back
    return False
