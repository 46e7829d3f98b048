"""The line on which the user's code gives a variable or an attribute its value."""

import dis
from types import CodeType, FunctionType

from ...._host.sites import Site, is_user_file
from ...._values import peek
from ...places import site_at


def constructor_of(value: object) -> CodeType | None:
    maker = peek.class_attribute(type(value), "__init__")
    return maker.__code__ if type(maker) is FunctionType else None


def assignment_in(code: CodeType | None, name: str) -> Site | None:
    """None unless only one line does."""
    if code is None or not is_user_file(code.co_filename):
        return None
    stores = (one for one in dis.get_instructions(code) if one.opname.startswith("STORE_"))
    sites = {site_at((code, store.offset)) for store in stores if store.argval == name}
    return sites.pop() if len(sites) == 1 else None
