"""The user's line that a call came from, in the form that is cheapest to note."""

from types import FrameType

from .._host.sites import Site, is_user_file

# The fields of a `Site`.
Place = tuple[str, int, str]


def user_place(frame: FrameType | None) -> Place | None:
    """The innermost line of the user's, looking outward from `frame`."""
    while frame is not None:
        code = frame.f_code
        if is_user_file(code.co_filename):
            return code.co_filename, frame.f_lineno or 0, code.co_name
        frame = frame.f_back
    return None


def site_at(place: Place | None) -> Site | None:
    return None if place is None else Site(*place)
