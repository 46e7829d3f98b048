"""The frames of an error and of the caller, and the module calls among them."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import TYPE_CHECKING, NamedTuple

from .._host.frames import variables
from .._host.sites import Site, is_user_file
from .._host.tracebacks import entries, error_chain, is_ours
from .._torch.modules import unwrap
from .._torch.redirection import is_redirected, is_redirection
from .._values import peek
from .additions import Inputs

if TYPE_CHECKING:
    from torch import nn


class Position(NamedTuple):
    """A frame and its line in a traceback; the frame itself may have moved on since."""

    frame: FrameType
    line: int | None

    @property
    def filename(self) -> str:
        return self.frame.f_code.co_filename

    @property
    def function(self) -> str:
        return self.frame.f_code.co_name

    @property
    def site(self) -> Site:
        return Site(self.filename, self.line or 0, self.function)

    @property
    def is_user(self) -> bool:
        return is_user_file(self.filename)


class ModuleCall(NamedTuple):
    """`inputs` is None where `forward` was called directly: its locals may have been rebound."""

    module: nn.Module
    inputs: Inputs | None


def raised_through(error: BaseException) -> list[Position]:
    """One error's frames, outermost first."""
    positions = (Position(entry.tb_frame, entry.tb_lineno) for entry in entries(error))
    return [position for position in positions if not is_ours(position.frame)]


def chain_positions(error: BaseException | None) -> Iterator[Position]:
    for linked in error_chain(error):
        yield from raised_through(linked)


def callers() -> list[Position]:
    """This thread's stack, outermost first."""
    found = []
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        if not is_ours(frame):
            found.append(Position(frame, frame.f_lineno))
        frame = frame.f_back
    return found[::-1]


def is_module_level(frame: FrameType) -> bool:
    return frame.f_code.co_name == "<module>" or frame.f_code.co_name.startswith("<cell line")


def running_module(frame: FrameType) -> nn.Module | None:
    """The module whose method this frame runs, if it is built far enough to look at."""
    code = frame.f_code
    if "self" not in (*code.co_varnames[:1], *code.co_freevars):
        return None
    owner = variables(frame).get("self")
    return owner if is_built_module(owner) else None


def is_built_module(value: object) -> bool:
    return peek.is_module(value) and "_modules" in peek.attributes(value)


def module_calls(positions: Iterable[Position]) -> list[ModuleCall]:
    """The module calls in progress, outermost first."""
    calls: list[ModuleCall] = []
    for position in positions:
        if calls and is_redirection(position.frame.f_code):
            # Those around it, wrappers all, were given another method's arguments.
            calls.clear()
        if position.function not in ("_call_impl", "forward"):
            continue
        module = running_module(position.frame)
        if module is None or is_redirected(unwrap(module)):
            continue
        inputs = _true_inputs(position)
        if inputs is not None or not calls or calls[-1].module is not module:
            calls.append(ModuleCall(module, inputs))
    return calls


def _true_inputs(position: Position) -> Inputs | None:
    """torch's own call frame keeps the arguments as they were passed."""
    if position.function != "_call_impl":
        return None
    found = variables(position.frame)
    args, kwargs = found.get("args"), found.get("kwargs")
    return Inputs(args, dict(kwargs)) if type(args) is tuple and type(kwargs) is dict else None
