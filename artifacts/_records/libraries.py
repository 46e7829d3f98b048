"""The libraries that a failure involves."""

import re
from dataclasses import replace

from .failure import Failure
from .origins import Origins
from .packages import Packages
from .walks import all_frames

_PRINTED_FRAME = re.compile(r'^ {2}File "(.+)", line \d+', re.MULTILINE)


def files_on_traceback(failure: Failure | None) -> list[str]:
    """Innermost first. A worker's frames arrive as text, in the message of an error."""
    if failure is None:
        return []
    messages, error = [failure.message], failure.exception
    while error := error and error.cause:
        messages.append(error.message)
    # A thread that has nothing to do with the user's code, such as tqdm's, only stood by.
    stacks = [one for one in failure.stacks if one.current or any(f.user for f in one.frames)]
    frames = all_frames(replace(failure, stacks=stacks))
    printed = _PRINTED_FRAME.findall("\n".join(messages))
    return list(dict.fromkeys([*reversed(printed), *(frame.file for frame in frames)]))


def modules_without_frames(origins: Origins | None) -> list[str]:
    """The library that lacks a name or a submodule, and native code that a line called."""
    if origins is None:
        return []
    lacking = [origins.lookup and origins.lookup.package, origins.module and origins.module.name]
    return [name for name in (*lacking, *origins.libraries) if name]


def module_in(file: str) -> str:
    """The dotted name of a file in site-packages, else an empty string."""
    _, installed, inside = file.replace("\\", "/").rpartition("-packages/")
    return inside.partition(".")[0].replace("/", ".") if installed else ""


def package_module(file: str, packages: Packages | None) -> str:
    """The top-level module of a package's file, also outside site-packages; else empty."""
    if module := module_in(file):
        return module.partition(".")[0]
    known = {name for one in packages.imported for name in one.modules} if packages else set()
    return next((part for part in file.removesuffix(".py").split("/") if part in known), "")
