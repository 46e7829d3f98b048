"""Sees the torch calls between modules, such as a loss, which have no module to hook.

The function mode is on from a module's return to the next module call or `backward`, and never
inside a module, where it would cost time and switch off fast paths.
"""

import sys
from collections.abc import Callable
from types import CodeType, FrameType, FunctionType
from typing import Any

from torch.compiler import is_dynamo_compiling

from .._host.tracebacks import drop_own_frame
from .._torch import internals
from .listener import Listener

_MAX_CALL_SITES = 4096
Relay = Callable[[Any, Any, Any], Any]

# Compiled from text to have a single line, which `_relay_for` moves to the caller's.
_RELAY: CodeType = eval(
    "lambda relayed_function, relayed_args, relayed_kwargs: "
    "relayed_function(*relayed_args, **relayed_kwargs)"
).__code__


class LossCalls(internals.FunctionMode):
    def __init__(self, listener: Listener) -> None:
        super().__init__()
        self._listener = listener
        self._relays: dict[tuple[int, int], tuple[Relay, CodeType]] = {}
        internals.hide_from_dynamo(LossCalls.__torch_function__.__code__, callees_too=True)

    def enter(self) -> None:
        """Only above no mode of the user's: they would pop ours in place of theirs."""
        if internals.HAS_MODE_STACK:
            count = internals.mode_count()
            if not count or (count == 1 and internals.is_device_mode(internals.mode_at(0))):
                internals.push_mode(self)

    def leave(self) -> None:
        count = internals.mode_count()
        if count and internals.mode_at(count - 1) is self:
            internals.pop_mode()
        elif count and any(internals.mode_at(index) is self for index in range(count)):
            modes = [internals.pop_mode() for _ in range(count)]
            for mode in reversed(modes):
                if mode is not self:
                    internals.push_mode(mode)

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if is_dynamo_compiling():
            return func(*args, **kwargs)
        caller = _caller_of(sys._getframe(1))
        relay = self._relay_for(caller)
        listener = self._listener
        recorded = listener.function_starts(func, args, kwargs, caller)
        try:
            result = relay(func, args, kwargs)
        except BaseException as error:
            listener.function_raised(recorded, func, args, kwargs, caller, error)
            drop_own_frame(error)
            raise
        if recorded:
            listener.function_returned(result)
        return result

    def _relay_for(self, caller: FrameType) -> Relay:
        """A function that passes for the caller's line, so that warnings still point there."""
        code = caller.f_code
        key = (id(code), caller.f_lasti)
        known = self._relays.get(key)
        if known is None:
            if len(self._relays) >= _MAX_CALL_SITES:
                self._relays.clear()
            moved = _RELAY.replace(
                co_filename=code.co_filename,
                co_name=code.co_name,
                co_firstlineno=caller.f_lineno or 1,
            )
            # The code is kept so that its id stays its own.
            known = self._relays[key] = (FunctionType(moved, caller.f_globals), code)
        return known[0]


def _caller_of(frame: FrameType) -> FrameType:
    """The frame that called torch; a function written in Python reaches us through two more."""
    if frame.f_code.co_name == "handle_torch_function" and frame.f_back and frame.f_back.f_back:
        return frame.f_back.f_back
    return frame
