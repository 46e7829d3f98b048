"""traceback.txt: what Python prints, without our own frames and within bounds."""

import traceback
from collections.abc import Iterator

from ..._host.sites import is_our_file
from ..._records.failure import Error, Frame
from ..._scene.inspector import call_with_limit
from ..._values.redaction.clipping import clip, redact_keeping_ends
from ..._values.redaction.redactor import Redactor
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
    for error_report in pending:
        error_report.stack[:] = [
            frame for frame in error_report.stack if not is_our_file(frame.filename)
        ]
        linked = (
            error_report.__cause__,
            error_report.__context__,
            *(getattr(error_report, "exceptions", None) or ()),
        )
        pending += [other for other in linked if other is not None]
    for piece in report.format():
        yield piece if len(piece) <= MAX_MESSAGE else clip(piece, redactor, MAX_MESSAGE) + "\n"


def plain_traceback(error: Error) -> str:
    """The same from the record, which runs no code of the error's."""
    lines = []
    if earlier := error.cause or error.context:
        lines += [plain_traceback(earlier), "The above exception led to the following one:\n"]
    lines.append("Traceback (most recent call last):")
    lines += frame_lines(error.frames)
    lines += [f"{error.type}: {error.message}", *error.notes]
    lines += ["\n" + plain_traceback(child) for child in error.children]
    return "\n".join(lines) + "\n"


def frame_lines(frames: list[Frame]) -> Iterator[str]:
    for frame in frames:
        yield f'  File "{frame.file}", line {frame.line}, in {frame.function}'
        if frame.context:
            yield f"    {frame.code}"
        if frame.repeated:
            yield f"  [Previous line repeated {frame.repeated} more times]"
