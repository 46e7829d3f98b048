"""The line on which the user's code gives a variable or an attribute its value."""

import dis
from types import CodeType, FunctionType

from ...._host.sites import Site, is_user_file
from ...._values import peek
from ...places import site_at


def first_assignment(scope: CodeType | type, name: str) -> Site | None:
    """Of a variable in some code, or of an attribute in the methods of a class."""
    if isinstance(scope, CodeType):
        codes, operations = [scope], {"STORE_NAME", "STORE_FAST", "STORE_DEREF", "STORE_GLOBAL"}
    else:
        members = (
            one for base in peek.lineage(scope) for one in peek.class_namespace(base).values()
        )
        codes = [member.__code__ for member in members if type(member) is FunctionType]
        operations = {"STORE_ATTR"}
    stores = (
        (code, instruction.offset)
        for code in codes
        if is_user_file(code.co_filename)
        for instruction in dis.get_instructions(code)
        if instruction.opname in operations and instruction.argval == name
    )
    return site_at(next(stores, None))
