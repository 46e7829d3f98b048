"""Puts the observer's wrappers into torch, and takes them out again.

Module hooks would break `fullgraph=True`, TorchScript and `torch.save(model)`; wrapping
`nn.Module.__call__` leaves the user's modules untouched.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import nn
from torch.compiler import is_compiling
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from . import internals
from .tracebacks import drop_own_frame

if TYPE_CHECKING:
    from .observer import Observer


class _Switch:
    """Compiled modules keep our wrapper after it is removed, so wrappers look here."""

    observer: "Observer | None" = None
    # True while a recorded call runs, or while recording is off: wrappers just pass through.
    busy = True


switch = _Switch()


def _wrap_module_call(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def module_call(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(self, *args, **kwargs)
        observer = None if switch.busy else switch.observer
        recorded = observer is not None and observer.module_starts(self, args, kwargs)
        try:
            result = original(self, *args, **kwargs)
        except BaseException as error:
            if observer is not None and recorded:
                observer.call_raised(error)
            drop_own_frame(error)
            raise
        if observer is not None and recorded:
            observer.module_returned(result)
        return result

    return module_call


def _wrap_backward(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def backward(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return original(*args, **kwargs)
        observer = None if switch.busy else switch.observer
        recorded = observer is not None and observer.backward_starts(original, args, kwargs)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            if observer is not None and recorded:
                observer.call_raised(error)
            drop_own_frame(error)
            raise
        if observer is not None and recorded:
            observer.backward_returned(args, kwargs)
        return result

    return backward


def _wrap_scale(original: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(original)
    def scale(self: Any, outputs: Any) -> Any:
        scaled = original(self, outputs)
        if not is_compiling() and not switch.busy and switch.observer is not None:
            switch.observer.loss_scaled(outputs, scaled, getattr(self, "_scale", None))
        return scaled

    return scale


def _before_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    if not is_compiling() and switch.observer is not None:
        switch.observer.optimizer_starts(optimizer)


def _after_step(optimizer: Any, args: Any, kwargs: Any) -> None:
    if not is_compiling() and switch.observer is not None:
        switch.observer.optimizer_returned(optimizer)


def install(observer: "Observer") -> Callable[[], None]:
    """Returns the function that removes everything again."""
    wrappers: list[tuple[Any, str, Any]] = [
        (nn.Module, "__call__", _wrap_module_call(nn.Module.__call__)),
        (torch.Tensor, "backward", _wrap_backward(torch.Tensor.backward)),
        (torch.autograd, "backward", _wrap_backward(torch.autograd.backward)),
        (torch.amp.GradScaler, "scale", _wrap_scale(torch.amp.GradScaler.scale)),
    ]
    for _, _, wrapper in wrappers:
        internals.hide_from_dynamo(wrapper.__code__, callees_too=False)
    for helper in (drop_own_frame, _before_step, _after_step):
        internals.hide_from_dynamo(helper.__code__, callees_too=True)

    originals = [getattr(owner, name) for owner, name, _ in wrappers]
    for owner, name, wrapper in wrappers:
        setattr(owner, name, wrapper)
    handles = [
        register_optimizer_step_pre_hook(_before_step),
        register_optimizer_step_post_hook(_after_step),
    ]
    switch.observer, switch.busy = observer, False

    def remove() -> None:
        switch.observer, switch.busy = None, True
        for handle in handles:
            handle.remove()
        for (owner, name, wrapper), original in zip(wrappers, originals, strict=True):
            # If somebody has wrapped ours in turn, it stays and passes calls through.
            if getattr(owner, name) is wrapper:
                setattr(owner, name, original)

    return remove
