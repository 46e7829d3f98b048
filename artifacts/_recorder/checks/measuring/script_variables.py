"""The variables of the user's code that is running."""

from collections.abc import Iterator
from types import FrameType
from typing import Any

from ...._host.frames import variables
from ...._host.sites import is_user_file


def user_frames(frame: FrameType | None) -> Iterator[FrameType]:
    """Innermost first."""
    while frame is not None:
        if is_user_file(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def in_frames(frame: FrameType) -> list[tuple[str, Any]]:
    frames = list(user_frames(frame))
    shared = {id(one.f_globals): one.f_globals for one in frames}
    scopes = [variables(one) for one in frames if one.f_code.co_name != "<module>"]
    pairs = (pair for scope in (*scopes, *shared.values()) for pair in list(scope.items()))
    return [(name, value) for name, value in pairs if type(name) is str and name[:2] != "__"]
