"""Tells the checks of module calls, torch functions and backward passes."""

import sys
from collections.abc import Callable, Mapping, Sequence
from types import FrameType
from typing import Any

from torch import Tensor, is_grad_enabled, nn

from ...._host.tracebacks import drop_own_frame
from ...._torch import internals, trees
from ...._torch.modules import unwrap
from ...._torch.redirection import is_redirected
from ... import relevance
from ...loss_calls import LossCalls
from ...switch import this_thread
from .dispatch import Handler, tell
from .events import Backward, FunctionCall, ModuleCall
from .listening import never_compiled, passes_through
from .names import Names
from .sampling import Sampling


class Calls:
    """The recorder's wrappers go through this, and its function mode is taken into close calls."""

    def __init__(
        self, on: Mapping[str, Sequence[Handler]], names: Names, sampling: Sampling, mode: LossCalls
    ) -> None:
        self._on, self._names, self._sampling, self._mode = on, names, sampling, mode
        # The thread that trains. Others, as those of DataParallel, are not looked at.
        self._nesting = this_thread.nesting
        # The innermost call under way that the checks know of.
        self._inside: ModuleCall | None = None
        self._hears_functions = False
        # Told of the functions between model calls outside a close look too.
        self.followers: list[Handler] = []
        self.hears_after_update = False
        self._is_in_backward = False
        # Whether a model has been called with gradients since the last backward.
        self._is_pending = False

    def is_watched(self) -> bool:
        nesting = this_thread.nesting
        return nesting is self._nesting and not nesting.is_paused and relevance.is_real_work()

    @passes_through
    def call_module(
        self, original: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        inside = self._inside
        call = None
        if inside is None or inside.is_close:
            # In the eager stretches of a compiled function, a mode would cause recompiles.
            callback = internals.set_compile_callback(None)
            try:
                call = self._begin_call(args, kwargs, sys._getframe(2), callback is not None)
            finally:
                internals.set_compile_callback(callback)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            if call is not None:
                self._inside = inside
                self._leave_call()
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        if call is not None:
            self._inside, call.result = inside, result
            self._end_call(call)
        return result

    @never_compiled
    def _begin_call(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType, is_compiled: bool
    ) -> ModuleCall | None:
        module, parent = args[0], self._inside
        if is_compiled or self._is_in_backward or not self.is_watched():
            return None
        if (args[1:] and relevance.is_proxy(args[1])) or _leads_elsewhere(module):
            return None
        grad_enabled = is_grad_enabled()
        is_close = parent is not None or self._sampling.is_close_call(module, grad_enabled)
        call = ModuleCall(
            frame=frame,
            args=args[1:],
            kwargs=kwargs,
            grad_enabled=grad_enabled,
            module=module,
            parent=parent,
            is_close=is_close,
        )
        if parent is None:
            self._hears_functions = is_close or (self._sampling.pass_is_close and self._is_pending)
            tell(self._on["model_starts"], call)
        if is_close:
            self._sampling.count_event()
            tell(self._on["module_starts"], call)
            self._mode.enter()
        self._inside = call
        return call

    @never_compiled
    def _end_call(self, call: ModuleCall) -> None:
        if call.is_close:
            tell(self._on["module_returned"], call)
        if call.parent is None:
            self._is_pending |= call.grad_enabled
            self._leave_call()
            tell(self._on["model_returned"], call)
        else:
            self._mode.enter()  # It leaves for a fast path, and before compiled code.

    @never_compiled
    def _leave_call(self) -> None:
        if self._inside is None:
            self._mode.leave()  # The recorder brings it back, for the loss.

    def first_node(self) -> int | None:
        """Before a torch function. None unless the checks are to hear of it."""
        if (self._hears_functions or self.followers) and self.is_watched():
            return internals.next_sequence_number()
        return None

    def function_returned(
        self,
        first_node: int,
        function: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        result: Any,
        frame: FrameType,
    ) -> None:
        name = getattr(function, "__name__", "")
        if name in relevance.INSPECTIONS and name not in relevance.EXITS:
            if not relevance.gives_tensor(function, name):
                return
            name = function.__self__.__name__
        is_close = self._hears_functions
        if is_close and (end := internals.next_sequence_number()) > first_node:
            self._names.note_nodes(first_node, end, frame)
        if is_close and self._inside is None and not self._sampling.count_loose_function():
            self._hears_functions = False
        call = FunctionCall(
            frame=frame,
            args=args,
            kwargs=kwargs,
            grad_enabled=is_grad_enabled(),
            result=result,
            function=function,
            name=name,
            inside=self._inside,
        )
        tell(self._on["function_returned"] if is_close else self.followers, call)

    @passes_through
    def call_backward(
        self, original: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        backward = self._begin_backward(args, kwargs, sys._getframe(2))
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            drop_own_frame(error)
            raise
        finally:
            if backward is not None:
                self._is_in_backward = False
        if backward is not None:
            self._end_backward(backward)
        return result

    @never_compiled
    def _begin_backward(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType
    ) -> Backward | None:
        if self._is_in_backward or this_thread.nesting.is_paused or not relevance.is_real_work():
            return None
        self._mode.leave()
        if self._inside is None:
            self._nesting = this_thread.nesting
        elif self._nesting is not this_thread.nesting:
            return None
        backward = Backward(
            frame=frame,
            losses=trees.flatten(args[0] if args else kwargs.get("tensors"), Tensor),
            number=self._sampling.passes,
            is_close=self._sampling.pass_is_close,
        )
        tell(self._on["backward_starts"], backward)
        self._is_in_backward = True
        return backward

    @never_compiled
    def _end_backward(self, backward: Backward) -> None:
        self._sampling.end_pass()
        self._is_pending = False
        self._hears_functions = self._inside is not None and self._inside.is_close
        tell(self._on["backward_returned"], backward)
        self._names.forget_nodes()

    def update_begins(self, *, is_first: bool) -> None:
        self._hears_functions = False
        if is_first:
            self._sampling.start_anew()

    def update_ended(self) -> None:
        if self.hears_after_update:
            self.hears_after_update = False
            callback = internals.set_compile_callback(None)
            if callback is None:
                self._hears_functions = True
                self._mode.enter()
            internals.set_compile_callback(callback)


def _leads_elsewhere(module: nn.Module) -> bool:
    core = unwrap(module) if "_modules" in vars(module) else module
    return "forward" in vars(core) and is_redirected(core)
