"""Sees the torch calls between modules, such as a loss, which have no module to hook.

The function mode is on from a module's return to the next module call or `backward`, and never
inside a module, where it would cost time and switch off fast paths. A `forward` that is
called directly does run under it, as do the few that `--check` looks into, so the mode also leaves
when asked whether there is one.
"""

import sys
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from torch import Tensor, overrides
from torch.compiler import is_dynamo_compiling

from .._host.tracebacks import drop_own_frame
from .._torch import internals
from .._torch.internals import mode_at, mode_count
from .asides import Aside
from .listener import Listener
from .switch import switch, this_thread

_MAX_CALL_SITES = 4096

# Compiled from text to have a single line, which `_note_site` moves to the caller's.
_RELAY: CodeType = eval(
    "lambda relayed_function, relayed_args, relayed_kwargs: "
    "relayed_function(*relayed_args, **relayed_kwargs)"
).__code__


class LossCalls(internals.FunctionMode):
    def __init__(self, listener: Listener) -> None:
        super().__init__()
        self._listener = listener
        self._sites: dict[tuple[int, int], tuple[CodeType, CodeType]] = {}
        self._overrides = internals.watched_overrides(self.leave)
        internals.hide_from_dynamo(LossCalls.__torch_function__.__code__, callees_too=True)

    def enter(self) -> None:
        """Only above no mode of the user's: they would pop ours in place of theirs."""
        if internals.HAS_MODE_STACK:
            count = mode_count()
            if not count or (count == 1 and internals.is_device_mode(mode_at(0))):
                internals.push_mode(self)
                if type(overrides) is ModuleType:
                    overrides.__class__ = self._overrides

    def leave(self) -> None:
        count = mode_count()
        if not count:
            return
        if mode_at(count - 1) is self:
            internals.pop_mode()
        elif any(mode_at(index) is self for index in range(count)):
            modes = [internals.pop_mode() for _ in range(count)]
            for mode in reversed(modes):
                if mode is not self:
                    internals.push_mode(mode)

    def leave_no_trace(self) -> None:
        """For Dynamo, which looks at the class of `torch.overrides` too."""
        self.leave()
        if type(overrides) is self._overrides:
            overrides.__class__ = ModuleType

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if is_dynamo_compiling():
            return func(*args, **kwargs)
        caller = sys._getframe(1)
        if caller.f_code.co_name == "handle_torch_function":
            # A function written in Python reaches us through two more frames.
            caller = (caller.f_back and caller.f_back.f_back) or caller
        key = (id(caller.f_code), caller.f_lasti)
        site = self._sites.get(key) or self._note_site(key, caller)
        # It passes for the caller's line, so that warnings still point there.
        relay = FunctionType(site[0], caller.f_globals)
        listener, nesting = self._listener, this_thread.nesting
        depth = nesting.depth
        pass_: Any = None if depth else listener.function_starts(func, args, kwargs, caller)
        aside, checks = None, switch.checks
        first_node = None if checks is None else checks.first_node()
        if type(pass_) is Aside:
            pass_, aside = None, pass_
        try:
            if pass_ is not None:
                nesting.depth = 1
            result = relay(func, args, kwargs)
        except BaseException as error:
            if pass_ is not None:
                listener.call_raised(pass_, error)
            elif not depth:
                listener.unrecorded_function_raised(func, args, kwargs, caller, error)
            drop_own_frame(error)
            raise
        finally:
            nesting.depth = depth
        if pass_ is not None:
            if type(result) is Tensor:
                pass_.note_results(result)
            else:
                listener.function_returned(pass_, result)
        elif aside is not None:
            listener.aside_returned(aside, func, caller, result)
        if first_node is not None and checks is not None:
            checks.function_returned(first_node, func, args, kwargs, result, caller)
        return result

    def _note_site(self, key: tuple[int, int], caller: FrameType) -> tuple[CodeType, CodeType]:
        if len(self._sites) >= _MAX_CALL_SITES:
            self._sites.clear()
        code = caller.f_code
        moved = _RELAY.replace(
            co_filename=code.co_filename, co_name=code.co_name, co_firstlineno=caller.f_lineno or 1
        )
        # The code is kept so that its id stays its own. Its globals are the user's to free.
        site = self._sites[key] = (moved, code)
        return site
