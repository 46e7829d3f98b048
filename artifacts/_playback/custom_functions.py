"""Notes custom autograd Functions on a tape. A function mode sees only the calls inside them."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

from torch import Tensor, is_grad_enabled
from torch.autograd import Function

from .._torch import internals, trees
from .tape import FunctionSpan
from .taping import Taper

# Reentrant checkpointing: its backward is only the forward again.
CHECKPOINT = "CheckpointFunction"
_SPAN = "_artifacts_span"


@contextmanager
def following_functions(taper: Taper) -> Iterator[None]:
    """Intercepts below `Function.apply`, which scripts often bind early: `relu = Relu.apply`.

    From torch 2.14 that is native and nothing lies below, so only later look-ups are seen.
    """
    native = None if internals.HAS_PYTHON_APPLY else vars(Function).get("apply")
    base: Any = Function.__mro__[1] if native is None else Function
    if native is None and "apply" in vars(base):
        yield
        return
    thread = threading.get_ident()
    follower = _Follower(taper)

    def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
        original = super(base, function).apply if native is None else native.__get__(None, function)
        if threading.get_ident() != thread or kwargs or not follower.is_next(function):
            return original(*args, **kwargs)
        return follower.apply(function, original, args)

    with follower.undo as undo:
        base.apply = classmethod(apply)
        if native is None:
            undo.callback(delattr, base, "apply")
        else:
            undo.callback(setattr, base, "apply", native)
        yield


class _Follower:
    def __init__(self, taper: Taper) -> None:
        self.undo = ExitStack()
        self._taper = taper
        self._followed: set[type] = set()

    def is_next(self, function: type) -> bool:
        """Whether the step itself calls this, and not some call that is on the tape already."""
        running = self._taper.running
        return running is None or getattr(running.func, "__self__", None) is function

    def apply(self, function: Any, original: Any, args: tuple[Any, ...]) -> Any:
        taper, tape = self._taper, self._taper.tape
        taper.keep(args)
        span = FunctionSpan(
            function.__name__,
            trees.replace(args, Tensor, taper.value_of),
            taper.running.index if taper.running else len(tape.calls),
            is_grad_enabled(),
            taper.running,
        )
        tape.functions.append(span)
        with taper.aside(span.forward) if span.call else nullcontext():
            result = original(*args)
        span.end = len(tape.calls)
        span.result = trees.replace(result, Tensor, taper.value_of)
        with internals.without_function_modes():
            for tensor in trees.flatten(result, Tensor):
                value = taper.value_of(tensor)
                value.requires_grad = tensor.requires_grad
                if span.call is not None and value.maker in span.forward:
                    value.maker = span.call
                if tensor.grad_fn is not None and hasattr(tensor.grad_fn, "__dict__"):
                    vars(tensor.grad_fn)[_SPAN] = span
        if span.name != CHECKPOINT:
            self._follow_backward(function)
        return result

    def _follow_backward(self, function: Any) -> None:
        owner: Any = next(base for base in function.__mro__ if "backward" in vars(base))
        if owner in self._followed or owner in Function.__mro__:
            return
        self._followed.add(owner)
        taper, original = self._taper, owner.backward

        def backward(context: Any, *gradients: Any) -> Any:
            span: FunctionSpan | None = getattr(context, _SPAN, None)
            if span is None or span.backward is not None:
                return original(context, *gradients)
            span.backward = []
            span.output_gradients = trees.replace(
                gradients, Tensor, lambda gradient: taper.value_of(gradient, taper.running)
            )
            with taper.aside(span.backward):
                result = original(context, *gradients)
            span.input_gradients = trees.replace(result, Tensor, taper.value_of)
            return result

        self.undo.callback(setattr, owner, "backward", vars(owner)["backward"])
        owner.backward = staticmethod(backward)
