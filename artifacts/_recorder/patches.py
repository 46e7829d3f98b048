"""Puts our wrappers into torch, and takes them out again.

Module hooks would break `fullgraph=True`, TorchScript and `torch.save(model)`; wrapping
`nn.Module.__call__` leaves the user's modules untouched.
"""

import functools
import sys
from collections.abc import Callable
from contextlib import ExitStack
from types import FunctionType
from typing import Any

import torch
from torch import nn
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from .._devices import CUDA
from .._host.imports import when_imported
from .._host.stand_ins import unseen_by_warnings
from .._host.subclasses import for_each_subclass
from .._host.touched import hook as touched
from .._host.tracebacks import drop_own_frame
from .._torch import internals
from . import samples, scalers, stack_room
from .late_readings import LateReadings
from .listener import REDIRECTED, Listener
from .scalers import ScalerKind
from .stack_room import LEVELS_ON_OUR_OWN
from .switch import switch, this_thread


def _wrap_module_call(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def module_call(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return original(*args, **kwargs)
        nesting = this_thread.nesting
        depth = nesting.depth
        if 0 < depth < LEVELS_ON_OUR_OWN:
            # A layer inside a model: by far the most calls, so they have their own short way.
            try:
                nesting.depth = depth + 1
                if switch.checks is None:
                    return original(*args, **kwargs)
                return switch.checks.call_module(original, args, kwargs)
            except BaseException as error:
                error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
                raise
            finally:
                nesting.depth = depth
        if depth and depth >= nesting.lent:
            stack_room.lend(nesting)
        listener = None if depth else switch.listener
        pass_ = None if listener is None else listener.module_starts(args[0], args[1:], kwargs)
        try:
            nesting.depth = depth + (pass_ is not REDIRECTED)
            if switch.checks is None:
                result = original(*args, **kwargs)
            else:
                result = switch.checks.call_module(original, args, kwargs)
        except BaseException as error:
            if listener is not None and pass_ is not None and pass_ is not REDIRECTED:
                listener.call_raised(pass_, error)
            # Not a call to `drop_own_frame`, which a RecursionError would leave no room for.
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next
            raise
        finally:
            nesting.depth = depth
            if depth == LEVELS_ON_OUR_OWN:
                stack_room.take_back(nesting)
        if listener is not None and pass_ is not None:
            if pass_ is REDIRECTED:
                listener.redirection_returned(args[0], result)
            else:
                listener.module_returned(pass_, result)
        return result

    return module_call


def _wrap_backward(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def backward(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling():
            return original(*args, **kwargs)
        nesting, listener = this_thread.nesting, switch.listener
        depth = nesting.depth
        pass_ = None if depth or listener is None else listener.backward_starts(args, kwargs)
        try:
            nesting.depth = depth + 1
            if switch.checks is None:
                result = original(*args, **kwargs)
            else:
                result = switch.checks.call_backward(original, args, kwargs)
        except BaseException as error:
            if pass_ is not None and listener is not None:
                listener.backward_raised(pass_, original, args, kwargs, error)
            drop_own_frame(error)
            raise
        finally:
            nesting.depth = depth
        if pass_ is not None and listener is not None:
            wait = listener.backward_returned(pass_, original, args, kwargs)
            if wait is not None:
                # Outside the guard, which would swallow what the user's signal handlers raise.
                try:
                    wait()
                except BaseException as error:
                    drop_own_frame(error)
                    raise
                listener.wait_ended(pass_)
        return result

    return backward


def _wrap_scale(kind: ScalerKind, original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def scale(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            scaled = original(self, *args, **kwargs)
        except BaseException as error:
            drop_own_frame(error)
            raise
        if not is_compiling() and not this_thread.nesting.depth and switch.listener is not None:
            loss = args[0] if args else next(iter(kwargs.values()), None)
            switch.listener.loss_scaled(self, kind, loss, scaled)
        return scaled

    return scale


def _wrap_scale_update(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def update(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            result = original(self, *args, **kwargs)
        except BaseException as error:
            drop_own_frame(error)
            raise
        if not is_compiling() and switch.listener is not None:
            switch.listener.scale_updated(self)
        return result

    return update


def _wrap_graph_replay(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def replay(*args: Any, **kwargs: Any) -> Any:
        if not is_compiling() and switch.listener is not None:
            switch.listener.graph_replayed()
        try:
            return original(*args, **kwargs)
        except BaseException as error:
            drop_own_frame(error)
            raise

    return replay


def _wrap_loader_start(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    @functools.wraps(original)
    def start(self: Any) -> Any:
        if not is_compiling() and not this_thread.nesting.depth and switch.listener is not None:
            switch.listener.loader_starts(self)
        try:
            return original(self)
        except BaseException as error:
            drop_own_frame(error)
            raise

    return start


def _before_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    if not is_compiling() and switch.listener is not None:
        switch.listener.optimizer_starts(optimizer)


def _after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    if is_compiling():
        switch.stepped = True
    elif switch.listener is not None:
        switch.listener.optimizer_returned(optimizer)


def _wrap_compiled_entry(original: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Dynamo would trace into our function mode and guard on it, so the mode leaves first."""

    @functools.wraps(original)
    def entry(callback: Any) -> Any:
        if callback is not None and switch.listener is not None:
            switch.listener.compiled_call_starts()
        return original(callback)

    return entry


def install(listener: Listener) -> Callable[[], None]:
    """Returns the function that removes everything again."""
    # The same stack goes on to take what is wrapped later, once a library is imported.
    undo = ExitStack()
    try:
        _install(listener, undo)
    except BaseException:
        undo.close()
        raise
    return undo.close


def _install(listener: Listener, undo: ExitStack) -> None:
    def wrap(owner: Any, name: str, make_wrapper: Callable[[Any], Any]) -> None:
        original = getattr(owner, name)
        wrapper = make_wrapper(original)
        if isinstance(wrapper, FunctionType):
            wrapper.__code__ = unseen_by_warnings(wrapper.__code__)
            internals.hide_from_dynamo(wrapper.__code__, callees_too=False)
        setattr(owner, name, wrapper)
        undo.callback(_unwrap, owner, name, wrapper, original)

    def wrap_dynamo() -> None:
        frames = sys.modules[internals.DYNAMO_FRAMES]
        if hasattr(frames, internals.DYNAMO_ENTRY):
            wrap(frames, internals.DYNAMO_ENTRY, _wrap_compiled_entry)

    def wrap_scaler(kind: ScalerKind, owner: type) -> None:
        if isinstance(vars(owner).get(kind.scale_method), FunctionType):
            wrap(owner, kind.scale_method, functools.partial(_wrap_scale, kind))
        if isinstance(vars(owner).get(kind.update_method), FunctionType):
            wrap(owner, kind.update_method, _wrap_scale_update)

    def wrap_scalers(kind: ScalerKind) -> None:
        base = getattr(sys.modules[kind.module], kind.name, None)
        if base is not None:
            undo.callback(for_each_subclass(base, functools.partial(wrap_scaler, kind)))

    for helper in (
        LateReadings.await_loss,
        drop_own_frame,
        touched.hear,
        _before_step,
        _after_step,
        stack_room.lend,
        stack_room.take_back,
    ):
        internals.hide_from_dynamo(helper.__code__, callees_too=True)
    touched.set_compile_callback = internals.set_compile_callback
    wrap(nn.Module, "__call__", _wrap_module_call)
    wrap(torch.Tensor, "backward", _wrap_backward)
    wrap(torch.autograd, "backward", _wrap_backward)
    wrap_scalers(scalers.TORCH)
    undo.callback(when_imported(scalers.DEEPSPEED.module, lambda: wrap_scalers(scalers.DEEPSPEED)))
    if (graph := CUDA.graph_class()) is not None:
        wrap(graph, "replay", _wrap_graph_replay)
    wrap(torch.utils.data.DataLoader, "__iter__", _wrap_loader_start)
    worker = sys.modules.get(samples.WORKER_MODULE)
    if hasattr(worker, "_worker_loop") and hasattr(worker, "ExceptionWrapper"):
        wrap(worker, "_worker_loop", samples.WorkerLoop)
    undo.callback(when_imported(internals.DYNAMO_FRAMES, wrap_dynamo))
    undo.callback(register_optimizer_step_pre_hook(_before_step).remove)
    undo.callback(register_optimizer_step_post_hook(_after_step).remove)
    undo.callback(switch.turn_to, None)
    switch.turn_to(listener)


def _unwrap(owner: Any, name: str, wrapper: Any, original: Any) -> None:
    # If somebody has wrapped ours in turn, it stays and passes calls through.
    if getattr(owner, name) is wrapper:
        setattr(owner, name, original)
