"""Which exceptions are failures, and which failures already have a bundle."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .._containment import first_line_of
from .._host.tracebacks import group_members
from .._process.messages import ErrorOutline
from .._scene.additions import Addition
from .plan import Plan


@dataclass
class Exported:
    """A failure's bundle, and what went into it."""

    path: Path
    directory: Path
    process: int
    plans: list[Plan]
    additions: set[Addition]


class _MarkedAttributes(dict[str, Any]):
    """An exception's `__dict__` with a mark that `vars`, copies and pickles do not show.

    Exceptions take no weak references, their ids are reused, and a strong reference would keep
    the tensors of their frames alive while a script retries with a smaller batch.
    """

    exported: Exported

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def remember(exception: BaseException, exported: Exported) -> None:
    attributes = _MarkedAttributes(vars(exception))
    attributes.exported = exported
    # Through the descriptor, since a frozen dataclass refuses every assignment.
    vars(BaseException)["__dict__"].__set__(exception, attributes)


def earlier_export(exception: BaseException) -> Exported | None:
    """The bundle of this exception, or of one that it merely passes on."""
    for error in _same_failure(exception):
        attributes = vars(error)
        if isinstance(attributes, _MarkedAttributes):
            return attributes.exported
    return None


def _same_failure(exception: BaseException) -> Iterator[BaseException]:
    pending, seen = [exception], set()
    while pending:
        error = pending.pop()
        if id(error) in seen:
            continue
        seen.add(id(error))
        yield error
        pending.extend(group_members(error))
        if error.__cause__ is not None:
            pending.append(error.__cause__)
        elif error.__context__ is not None and _passes_on(error, error.__context__):
            pending.append(error.__context__)


def _passes_on(error: BaseException, context: BaseException) -> bool:
    """True for `except: raise Other()`; false when a fallback in the handler fails anew."""
    if isinstance(error, SystemExit) or error.__suppress_context__:
        return True
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    handler = context.__traceback__
    return bool(frames) and handler is not None and frames[-1] is handler.tb_frame


def is_failure(exception: BaseException | None) -> bool:
    """Not a clean exit, a closed generator, a cancelled task, a skipped test or a quit debugger."""
    if isinstance(exception, SystemExit):
        code = exception.code
        return code != 0 if isinstance(code, int) else code is not None
    if exception is not None and (members := group_members(exception)):
        return any(map(is_failure, members))
    if isinstance(exception, getattr(sys.modules.get("bdb"), "BdbQuit", ())):
        return False
    return isinstance(exception, Exception | KeyboardInterrupt)


def current_failure() -> BaseException | None:
    """The exception being handled, else the last uncaught one."""
    handled = sys.exc_info()[1]
    if handled is not None:
        return handled if is_failure(handled) else None
    last = getattr(sys, "last_value", None)
    return last if is_failure(last) else None


def outline(exception: BaseException | None) -> ErrorOutline | None:
    if exception is None:
        return None
    walked = traceback.walk_tb(exception.__traceback__)
    frames = [(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in walked]
    return ErrorOutline(type(exception).__name__, first_line_of(exception), frames)
