"""The user's line that a call came from, in the form that is cheapest to note."""

from types import CodeType, FrameType

from .._host.sites import Site, is_user_file

# A function's code and an offset in it: finding the line number means reading its whole table.
Place = tuple[CodeType, int] | Site

_MAX_FILES = 4096
_is_users: dict[str, bool] = {}


def user_place(frame: FrameType | None) -> Place | None:
    """The innermost line of the user's, looking outward from `frame`."""
    while frame is not None:
        code = frame.f_code
        is_users = _is_users.get(code.co_filename)
        if is_users or (is_users is None and _look_up(code.co_filename)):
            return code, frame.f_lasti
        frame = frame.f_back
    return None


def _look_up(file: str) -> bool:
    if len(_is_users) >= _MAX_FILES:
        _is_users.clear()
    answer = _is_users[file] = is_user_file(file)
    return answer


def site_at(place: Place | None) -> Site | None:
    if place is None or isinstance(place, Site):
        return place
    code, offset = place
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return Site(code.co_filename, next(lines, None) or 0, code.co_name)
