"""Turns faulthandler's text dump into the `stacks` of a failure."""

import os
import re
import sys
from collections.abc import Mapping
from itertools import groupby
from pathlib import Path

from ..._host.sites import Site, is_our_file, is_user_file
from ..._host.source_text import SourceContexts
from ..._host.user_files import relative_name
from ..._records.failure import Frame, Stack
from ..._values.redaction.redactor import Redactor

_HEADER = re.compile(
    r"(?P<kind>Current thread|Thread|Stack)(?: (?P<thread>0x[0-9a-f]+(?: \[.*\])?))?"
    r" \(most recent call first\):"
)
_FRAME = re.compile(r'  File "(?P<file>.*)", line (?P<line>\d{1,9}|\?\?\?) in (?P<function>.*)')
_ESCAPE = re.compile(r"\\(?:x[0-9a-f]{2}|u[0-9a-f]{4}|U00[0-9a-f]{6})")
# What starts our code: runpy and the `artifacts` command, or a thread's bootstrap.
_MAX_STARTING_FRAMES = 3
# faulthandler leaves out the outer frames of a deeper stack.
_MAX_DUMPED_FRAMES = 100


def parse_stacks(
    text: str,
    project_root: Path,
    redactor: Redactor | None = None,
    names: Mapping[int, str] | None = None,
) -> list[Stack]:
    """Every thread's frames, outermost first. Of several dumps of a thread, the last one counts."""
    contexts = SourceContexts(redactor or Redactor())
    stacks = []
    for thread, (current, sites) in _threads(text).items():
        frames = [
            _frame(site, len(list(run)) - 1, project_root, contexts)
            for site, run in groupby(_without_ours(sites[::-1]))
        ]
        if frames or current or not sites:
            stacks.append(Stack(thread, current, frames, _name(thread, sites, names or {})))
    return stacks


def _name(thread: str, sites: list[Site], names: Mapping[int, str]) -> str | None:
    """`names` are by number, the main thread's first."""
    if not thread.startswith("0x"):
        return None
    number = int(thread.partition(" ")[0], 16)
    is_main = number == next(iter(names), None)
    outermost = sites[-1].function if sites else None
    # A thread that `threading` did not start may have been given the number of a dead one.
    is_known = is_main or outermost == "_bootstrap" or len(sites) >= _MAX_DUMPED_FRAMES
    return names.get(number) if is_known else None


def _threads(text: str) -> dict[str, tuple[bool, list[Site]]]:
    threads: dict[str, tuple[bool, list[Site]]] = {}
    sites: list[Site] = []
    for line in text.splitlines():
        if header := _HEADER.search(line):
            sites = []
            threads[header["thread"] or "main"] = (header["kind"] != "Thread", sites)
        elif frame := _FRAME.fullmatch(line):
            number = int(frame["line"]) if frame["line"].isdigit() else 0
            sites.append(Site(_filename(frame["file"]), number, _unescape(frame["function"])))
    return threads


def _filename(dumped: str) -> str:
    # A backslash is dumped as it is, so an escape may really be part of a Windows path.
    return dumped if os.path.exists(dumped) else _unescape(dumped)


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda match: chr(min(int(match[0][2:], 16), sys.maxunicode)), text)


def _without_ours(sites: list[Site]) -> list[Site]:
    for position, site in enumerate(sites[: _MAX_STARTING_FRAMES + 1]):
        if is_user_file(site.file):
            break
        if is_our_file(site.file):
            sites = sites[position:]
            break
    relays = {
        position + 1
        for position, site in enumerate(sites)
        # The recorder calls torch through a frame that passes for the caller's line.
        if site.function == "__torch_function__" and is_our_file(site.file)
    }
    kept = [
        site
        for position, site in enumerate(sites)
        if position not in relays and not is_our_file(site.file)
    ]
    only_waiting = all(os.path.basename(site.file) == "threading.py" for site in kept)
    return [] if only_waiting and len(kept) < len(sites) else kept


def _frame(site: Site, repeated: int, project_root: Path, contexts: SourceContexts) -> Frame:
    return Frame(
        file=relative_name(site.file, project_root),
        line=site.line or None,
        function=site.function,
        user=is_user_file(site.file),
        context=contexts.around(site.file, site.line),
        repeated=repeated,
    )
