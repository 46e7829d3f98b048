"""A printed traceback with its library frames folded, and the user's code at the error."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

from ..._records.libraries import module_in, package_module
from ..._records.walks import all_frames, failing_frame
from ..._storage.bundle_data import BundleData
from ..._values.text import as_displayed, listed, plural
from .. import wording
from .markup import Room, bullets, fence, short_code

# torch puts the rank before each line, and an exception group a bar before its members' lines.
RANK_PREFIX = r"\[rank\d+\]: ?"
_FRAME = re.compile(rf'((?:{RANK_PREFIX})?(?: +\|)? {{2,3}})File "(.+)", line \d+')
_STANDARD_LIBRARY = re.compile(
    r"(?:^<frozen |/(?:lib(?:64)?/python3[\d.t]*|Lib)/)(?!.*-packages/)(\w+)"
)
_MOST_LIBRARIES = 3
_MOST_INPUTS = 10


@dataclass
class _Frame:
    indent: str
    # Empty for the user's code.
    library: str
    lines: list[str]


def blocks(bundle: BundleData, room: Room) -> Iterator[str]:
    yield traceback_block(bundle, room)
    if bundle.failure is None:
        return
    frame = failing_frame(bundle.failure)
    if frame and frame.user and frame.context and len(frame.context.lines) > 1:
        numbered = enumerate(frame.context.lines, frame.context.first_line)
        lines = (
            f"{'>' if n == frame.line else ' '}{n:>5}  {line}".rstrip() for n, line in numbered
        )
        yield f"In {short_code(frame.file, room(300))}:"
        yield fence("\n".join(lines), room(2500), "py")
    if inputs := bundle.failure.module_inputs[:_MOST_INPUTS]:
        yield f"The inputs of {short_code(wording.module_label(bundle.failure), room(200))}:"
        pairs = (
            (short_code(one.name, room(80)), short_code(one.text, room(200))) for one in inputs
        )
        yield bullets(f"{name} is {value}" for name, value in pairs)


def traceback_block(bundle: BundleData, room: Room) -> str:
    text = "" if bundle.healthy else as_displayed(bundle.text("traceback.txt") or "")
    return fence(fold(text, bundle, room(4000)), room(16_000), "pytb")


def fold(text: str, bundle: BundleData, message_room: int) -> str:
    """Works on the text, which also has a worker's frames and the marks under an expression."""
    recorded = {
        frame.file: "" if frame.user else package_module(frame.file, bundle.packages) or "a library"
        for frame in (all_frames(bundle.failure) if bundle.failure else ())
    }
    lines: list[str] = []
    for is_stack, group in groupby(_parsed(text, recorded), lambda item: type(item) is _Frame):
        items = list(group)
        if is_stack:
            frames = [item for item in items if isinstance(item, _Frame)]
            heading = "".join(lines[-1:]).rpartition("\n")[2]
            is_bystander = heading.startswith("Thread ") and all(one.library for one in frames)
            lines += _folded(frames, set() if is_bystander else _innermost(frames))
        else:
            lines.append(wording.clip_keeping_end("\n".join(map(str, items)), message_room))
    return "\n".join(lines)


def _parsed(text: str, recorded: dict[str, str]) -> list[_Frame | str]:
    items: list[_Frame | str] = []
    for line in text.split("\n"):
        last = items[-1] if items else None
        if match := _FRAME.match(line):
            name, library = _named(match[2], recorded)
            items.append(_Frame(match[1], library, [line.replace(match[2], name, 1)]))
        elif isinstance(last, _Frame) and line.startswith((f"{last.indent} ", f"{last.indent}[")):
            last.lines.append(line)
        else:
            items.append(line)
    return items


def _named(path: str, recorded: dict[str, str]) -> tuple[str, str]:
    """The file's short name, and its library unless it is the user's, as in `recorded`."""
    slashed = path.replace("\\", "/")
    parts = slashed.split("/")
    endings = ("/".join(parts[start:]) for start in range(min(len(parts), 50)))
    name = next((ending for ending in endings if ending in recorded), None)
    module, standard = module_in(path), _STANDARD_LIBRARY.search(slashed)
    if standard and recorded.get(path) != "":
        return path, standard[1]
    # A library's path may end as one of the user's does, in `train.py`.
    if name is not None and module_in(name) == module:
        return name, recorded[name]
    if module:
        return f"site-packages/{slashed.rpartition('-packages/')[2]}", module.partition(".")[0]
    return path, ""


def _innermost(frames: list[_Frame]) -> set[int]:
    """Below the user's last frame, the last of each library, which shows what raised."""
    below = max((n + 1 for n, frame in enumerate(frames) if not frame.library), default=0)
    last = {frame.library: n for n, frame in enumerate(frames) if n >= below}
    return set(sorted(last.values())[-_MOST_LIBRARIES:])


def _folded(frames: list[_Frame], kept: set[int]) -> Iterator[str]:
    for is_shown, group in groupby(enumerate(frames), lambda x: not x[1].library or x[0] in kept):
        run = [frame for _, frame in group]
        if is_shown:
            yield from (wording.clip(line, 400) for frame in run for line in frame.lines)
        else:
            libraries = listed(dict.fromkeys(frame.library for frame in run))
            yield f"{run[0].indent}[{plural(len(run), 'frame')} in {libraries}]"
