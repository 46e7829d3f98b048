"""Tells whether the script has anything left to do."""

import dis
import sys
from types import FrameType

from .._host.sites import is_our_file

# These call the script's main function once, and return.
_STARTERS = frozenset({"absl", "click", "fire", "hydra", "jsonargparse", "runpy", "typer"})
_NAME_LOADS = frozenset({"LOAD_NAME", "LOAD_GLOBAL", "LOAD_DEREF"})
_DETOURS = frozenset({"FOR_ITER", "IMPORT_NAME", "YIELD_VALUE"})


def script_is_ending() -> bool:
    """Whether every caller on this thread's stack goes straight on to its own return."""
    frame: FrameType | None = sys._getframe()
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        is_bystander = package in _STARTERS or is_our_file(frame.f_code.co_filename)
        if not is_bystander and not _only_returns(frame):
            return False
        frame = frame.f_back
    return True


def _only_returns(frame: FrameType) -> bool:
    resume = frame.f_lasti + 1
    for instruction in dis.get_instructions(frame.f_code):
        name = instruction.opname
        if instruction.offset < resume:
            continue
        if name.startswith("RETURN_"):
            return True
        if name == "JUMP_FORWARD":
            resume = instruction.argval
        elif "JUMP" in name or name in _DETOURS or _names_more_work(instruction):
            return False
    return False


def _names_more_work(instruction: dis.Instruction) -> bool:
    return instruction.opname in _NAME_LOADS and instruction.argval != "print"
