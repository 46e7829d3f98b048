"""traceback.txt: what Python prints, without our own frames and within bounds."""

import traceback
from collections.abc import Iterator
from typing import Any

from ..._host.sites import is_our_file
from ..._records.failure import SourceContext
from ..._scene.inspector import call_with_limit
from ..._values.redaction.redactor import Redactor
from ..._values.summaries import clip, redact_keeping_ends
from .error_tree import MAX_MESSAGE

MAX_FRAMES = 5000
MAX_CHARACTERS = 1_000_000
_SECONDS = 5.0


def python_traceback(error: BaseException, redactor: Redactor) -> str | None:
    """None if the error's own code keeps Python from printing it."""
    try:
        # Formatting calls `str` on each error and note, and `dir` to suggest names.
        text = call_with_limit(lambda: "".join(_pieces(error, redactor)), _SECONDS)
    except Exception:
        return None
    return redact_keeping_ends(text, redactor, MAX_CHARACTERS)


def _pieces(error: BaseException, redactor: Redactor) -> Iterator[str]:
    # An explicit limit overrides `sys.tracebacklimit`; a negative one keeps the innermost frames.
    report = traceback.TracebackException.from_exception(error, limit=-MAX_FRAMES)
    pending = [report]
    for each in pending:
        each.stack[:] = [frame for frame in each.stack if not is_our_file(frame.filename)]
        linked = (each.__cause__, each.__context__, *(getattr(each, "exceptions", None) or ()))
        pending += [other for other in linked if other is not None]
    for piece in report.format():
        yield piece if len(piece) <= MAX_MESSAGE else clip(piece, redactor, MAX_MESSAGE) + "\n"


def plain_traceback(error: dict[str, Any]) -> str:
    """The same from captured data, which runs no code of the error's."""
    lines = []
    if earlier := error["cause"] or error["context"]:
        lines += [plain_traceback(earlier), "The above exception led to the following one:\n"]
    lines.append("Traceback (most recent call last):")
    lines += frame_lines(error["frames"])
    lines += [f"{error['type']}: {error['message']}", *error["notes"]]
    lines += ["\n" + plain_traceback(child) for child in error["children"]]
    return "\n".join(lines) + "\n"


def frame_lines(frames: list[dict[str, Any]]) -> Iterator[str]:
    for frame in frames:
        yield f'  File "{frame["file"]}", line {frame["line"]}, in {frame["function"]}'
        if context := frame.get("context"):
            yield f"    {SourceContext(**context).at(frame['line']).strip()}"
        if frame["repeated"]:
            yield f"  [Previous line repeated {frame['repeated']} more times]"
