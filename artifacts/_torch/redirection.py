"""Recognises a `forward` that is put on a module for one call, and leads to another method.

That is how Lightning, Fabric and TRL send `training_step` and the like through DDP. Such a call is
no call of the model: its arguments are the method's, and the model is called further in.
"""

import dis
from functools import lru_cache
from types import CodeType, FunctionType, MethodType

from .._values import peek


@lru_cache(maxsize=256)
def is_redirection(code: CodeType) -> bool:
    """Told by its first duty, which is to take itself off the module again."""
    is_closure = bool(code.co_freevars) and code.co_name != "forward"
    return is_closure and any(
        step.opname in ("STORE_ATTR", "DELETE_ATTR") and step.argval == "forward"
        for step in dis.get_instructions(code)
    )


def is_redirected(module: object) -> bool:
    forward = peek.attribute(module, "forward")
    return type(forward) is FunctionType and is_redirection(forward.__code__)


def has_needless_forward(module: object) -> bool:
    """Whether the instance's `forward` is a redirection, or the class's own that one put back."""
    forward = peek.attribute(module, "forward")
    own = peek.class_attribute(type(module), "forward")
    is_put_back = type(forward) is MethodType and forward.__func__ is own
    return (is_put_back and forward.__self__ is module) or is_redirected(module)
