"""Counts reads by folder in bounded memory, also those of a loader's forked workers."""

import json
import mmap
import os
from collections import Counter
from contextlib import suppress

_MOST_FOLDERS = 64
_MOST_OF_A_CHILD = 8
# A child writes into the slot that its pid gives, and adds to what an earlier child left there.
_SLOTS, _SLOT_BYTES = 256, 4096

_own: Counter[str] = Counter()
_shared: mmap.mmap | None = None
_of_this_child: Counter[str] | None = None


def clear() -> None:
    global _shared, _of_this_child
    _own.clear()
    _shared, _of_this_child = None, None


def count(folder: str) -> None:
    _add(_own, folder, _MOST_FOLDERS)


def is_in_child() -> bool:
    return _of_this_child is not None


def share(folder: str) -> None:
    if _shared is None or _of_this_child is None:
        return
    _add(_of_this_child, folder, _MOST_OF_A_CHILD)
    line = json.dumps(_of_this_child).encode() + b"\n"
    if len(line) <= _SLOT_BYTES:
        start = os.getpid() % _SLOTS * _SLOT_BYTES
        _shared[start : start + len(line)] = line


def totals() -> dict[str, int]:
    total = _own.copy()
    for slot in range(_SLOTS) if not is_in_child() else ():
        for folder, reads in _in_slot(slot).items():
            _add(total, folder, _MOST_FOLDERS, reads)
    return dict(total)


def _in_slot(slot: int) -> dict[str, int]:
    start = slot * _SLOT_BYTES
    if _shared is not None and _shared[start]:
        with suppress(ValueError):  # Two children wrote at once.
            return dict(json.loads(_shared[start : start + _SLOT_BYTES].partition(b"\n")[0]))
    return {}


def _add(counts: Counter[str], folder: str, most: int, reads: int = 1) -> None:
    above = folder
    while above and above not in counts:
        above = above.rpartition(os.sep)[0]
    counts[above or folder] += reads
    while len(counts) > most and _merge_siblings(counts):
        pass


def _merge_siblings(counts: Counter[str]) -> bool:
    """The folder with the most entries takes them over; of equals, the deepest."""
    folders = list(counts)
    parents = Counter(map(os.path.dirname, folders))
    parent, children = max(parents.items(), key=lambda item: (item[1], item[0].count(os.sep)))
    if children == 1:  # As for `case-1/scans` and `case-2/scans`: all of that depth go up.
        depth = max(folder.count(os.sep) for folder in folders)
        moved = {f: os.path.dirname(f) for f in folders if f.count(os.sep) == depth}
    else:
        moved = {f: parent for f in folders if f.startswith(os.path.join(parent, ""))}
    for folder, target in moved.items():
        counts[target] += counts.pop(folder, 0) if folder != target else 0
    return any(folder != target for folder, target in moved.items())


def _before_fork() -> None:
    global _shared
    if _shared is None and is_wanted:
        with suppress(OSError):
            _shared = mmap.mmap(-1, _SLOTS * _SLOT_BYTES)


def _in_new_child() -> None:
    global _of_this_child
    if _shared is not None:
        _of_this_child = Counter(_in_slot(os.getpid() % _SLOTS))


# Whether the hook is on.
is_wanted = False
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_new_child)
