"""One checked run: hears of its calls from the wrappers in torch, and tells the checks."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from types import FrameType
from typing import Any

from torch import Tensor, is_grad_enabled, nn
from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from ...._host.stand_ins import StandIns, unseen_by_warnings
from ...._host.tracebacks import drop_own_frame
from ...._records.checks import CHECKS, CheckOutcome
from ...._records.findings import Finding
from ...._torch import internals, trees
from ...._torch.modules import unwrap
from ...._torch.redirection import is_redirected
from ... import relevance
from ...loss_calls import LossCalls
from ...state import RunState
from ...switch import switch, this_thread
from .check import Check, OnCall
from .dispatch import Handler, handlers_of, tell
from .events import Backward, Call, FunctionCall, ModuleCall, Update
from .names import Names
from .sampling import Sampling, is_sampled
from .weak_map import WeakMap
from .wording import file_name

_EVENTS = (
    *("model_starts", "model_returned", "module_starts", "module_returned", "function_returned"),
    *("backward_starts", "backward_returned", "update_starts", "update_returned"),
    *("conclude", "stop"),
)


class CheckedRun:
    def __init__(
        self, state: RunState, mode: LossCalls, on_finding: Callable[[Finding], None]
    ) -> None:
        self.names = Names()
        self._state, self._mode, self._on_finding = state, mode, on_finding
        self._sampling = Sampling()
        self._stand_ins = StandIns()
        self._hooks: list[Any] = []
        self._steps: WeakMap[Optimizer, int] = WeakMap()
        # The thread that trains. Others, as those of DataParallel, are not looked at.
        self._nesting = this_thread.nesting
        # The innermost call under way that the checks know of.
        self._inside: ModuleCall | None = None
        self._hears_functions = False
        self._is_in_backward = False
        # Whether a model has been called with gradients since the last backward.
        self._is_pending = False
        self.checks: list[Check] = [
            import_module(f"..{name}", __package__).CHECK(self, name) for name in CHECKS
        ]
        self._on = {event: handlers_of(event, self.checks) for event in _EVENTS}
        self._on["model_starts"].insert(0, (None, self._meet))

    @property
    def step(self) -> int:
        return self._state.step

    @property
    def passes(self) -> int:
        return self._sampling.passes

    def start(self) -> None:
        for name in ("call_module", "call_backward", "_call_closure"):
            wrapper = getattr(CheckedRun, name)
            wrapper.__code__ = unseen_code(wrapper)
        for helper in (
            *(self._begin_call, self._end_call, self._leave_call, self._begin_backward),
            *(self._end_backward, self._before_step, self._after_step, self._is_watched, tell),
        ):
            internals.hide_from_dynamo(helper.__code__, callees_too=True)
        for kind in (nn.Module, Optimizer):
            self.listen(None, kind, "__init__", after=self._note_built)
        self._hooks = [
            register_optimizer_step_pre_hook(self._before_step),
            register_optimizer_step_post_hook(self._after_step),
        ]
        tell(handlers_of("start", self.checks))
        switch.checks = self

    def stop(self) -> None:
        switch.checks = None
        self._stand_ins.remove()
        while self._hooks:
            self._hooks.pop().remove()
        tell(self._on["stop"])

    def conclude(self) -> None:
        tell(self._on["conclude"])

    def outcomes(self) -> list[CheckOutcome]:
        return [check.outcome() for check in self.checks]

    def add_finding(self, finding: Finding) -> None:
        if finding.origin is not None:
            finding.origin = replace(finding.origin, file=file_name(finding.origin.file))
        self._on_finding(finding)

    def listen(
        self,
        check: Check | None,
        owner: object,
        name: str,
        *,
        before: OnCall | None = None,
        after: OnCall | None = None,
    ) -> None:
        first: list[Handler] = [(check, before)] if before else []
        last: list[Handler] = [(check, after)] if after else []

        def wrap(original: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(original)
            def listening(*args: Any, **kwargs: Any) -> Any:
                if is_dynamo_compiling():
                    return original(*args, **kwargs)
                call = _listened_call(self, sys._getframe(1), args, kwargs)
                if call is not None:
                    tell(first, call)
                try:
                    result = original(*args, **kwargs)
                except BaseException as error:
                    drop_own_frame(error)
                    raise
                if call is not None:
                    call.result = result
                    tell(last, call)
                return result

            listening.__code__ = unseen_code(listening)  # type: ignore[attr-defined]
            return listening

        internals.hide_from_dynamo(_listened_call.__code__, callees_too=True)
        self._stand_ins.put(owner, name, wrap)

    def _note_built(self, call: Call) -> None:
        self.names.note_built(call.args[0], call.frame)

    def _meet(self, call: ModuleCall) -> None:
        self.names.meet(call.module, call.frame)

    def _is_watched(self) -> bool:
        nesting = this_thread.nesting
        return nesting is self._nesting and not nesting.is_paused and relevance.is_real_work()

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

    def _begin_call(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType, is_compiled: bool
    ) -> ModuleCall | None:
        module, parent = args[0], self._inside
        if is_compiled or self._is_in_backward or not self._is_watched():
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

    def _end_call(self, call: ModuleCall) -> None:
        if call.is_close:
            tell(self._on["module_returned"], call)
        if call.parent is None:
            self._is_pending |= call.grad_enabled
            self._leave_call()
            tell(self._on["model_returned"], call)
        else:
            self._mode.enter()  # It leaves for a fast path, and before compiled code.

    def _leave_call(self) -> None:
        if self._inside is None:
            self._mode.leave()  # The recorder brings it back, for the loss.

    def first_node(self) -> int | None:
        """Before a torch function. None unless the checks are to hear of it."""
        if self._hears_functions and self._is_watched():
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
        if (end := internals.next_sequence_number()) > first_node:
            self.names.note_nodes(first_node, end, frame)
        if self._inside is None and not self._sampling.count_loose_function():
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
        tell(self._on["function_returned"], call)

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
        retains = [*args[2:4], kwargs.get("retain_graph"), kwargs.get("create_graph")]
        backward = Backward(
            frame=frame,
            losses=trees.flatten(args[0] if args else kwargs.get("tensors"), Tensor),
            retains_graph=any(retains),
            number=self.passes,
            is_close=self._sampling.pass_is_close,
        )
        tell(self._on["backward_starts"], backward)
        self._is_in_backward = True
        return backward

    def _end_backward(self, backward: Backward) -> None:
        self._sampling.end_pass()
        self._is_pending = False
        self._hears_functions = self._inside is not None and self._inside.is_close
        tell(self._on["backward_returned"], backward)
        self.names.forget_nodes()

    def _before_step(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if internals.is_compiling() or (update := self._update(optimizer)) is None:
            return None
        self._hears_functions = False
        if update.number == 0:
            self._sampling.start_anew()
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if not callable(closure):
            tell(self._on["update_starts"], update)
            return None
        stand_in = functools.partial(self._call_closure, closure, [update])
        if "closure" in kwargs:
            return args, {**kwargs, "closure": stand_in}
        return (args[0], stand_in, *args[2:]), kwargs

    def _call_closure(
        self, closure: Callable[..., Any], waiting: list[Update], /, *args: Any, **kwargs: Any
    ) -> Any:
        try:
            loss = closure(*args, **kwargs)
        except BaseException as error:
            drop_own_frame(error)
            raise
        if waiting:
            tell(self._on["update_starts"], waiting.pop())
        return loss

    def _after_step(self, optimizer: Optimizer, _args: object, _kwargs: object) -> None:
        if not internals.is_compiling() and (update := self._update(optimizer)) is not None:
            self._steps[optimizer] = update.number + 1
            tell(self._on["update_returned"], update)

    def _update(self, optimizer: Optimizer) -> Update | None:
        """None inside another step: a subclass or wrapper that calls one fires the hooks twice."""
        torchs = sys._getframe(2)
        frame = torchs.f_back
        while frame is not None and frame.f_code is not torchs.f_code:
            frame = frame.f_back
        if frame is not None or not self._is_watched():
            return None
        number = self._steps.get(optimizer) or 0
        return Update(
            frame=torchs.f_back or torchs,
            optimizer=optimizer,
            number=number,
            is_sampled=is_sampled(number),
        )


def _listened_call(
    run: CheckedRun, frame: FrameType, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Call | None:
    if switch.checks is not run or this_thread.nesting.is_paused or internals.is_compiling():
        return None
    return Call(frame=frame, args=args, kwargs=kwargs, grad_enabled=is_grad_enabled())


def _leads_elsewhere(module: nn.Module) -> bool:
    core = unwrap(module) if "_modules" in vars(module) else module
    return "forward" in vars(core) and is_redirected(core)


def unseen_code(wrapper: Any) -> Any:
    """Code that warnings do not count as a level, and that Dynamo does not compile."""
    code = wrapper.__code__
    if not code.co_filename.endswith(">"):
        code = unseen_by_warnings(code)
    internals.hide_from_dynamo(code, callees_too=False)
    return code
