"""Tells the checks of optimizer steps."""

import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch.compiler import is_dynamo_compiling
from torch.optim import Optimizer

from ...._host.tracebacks import drop_own_frame
from .calls import Calls
from .dispatch import Handler, tell
from .events import Update
from .listening import never_compiled, passes_through
from .sampling import is_sampled
from .weak_map import WeakMap


class Updates:
    def __init__(self, on: Mapping[str, Sequence[Handler]], calls: Calls) -> None:
        self._on, self._calls = on, calls
        self._steps: WeakMap[Optimizer, int] = WeakMap()

    @never_compiled
    def before_step(
        self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        if is_dynamo_compiling() or (update := self._update(optimizer)) is None:
            return None
        self._calls.update_begins(is_first=update.number == 0)
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)
        if not callable(closure):
            tell(self._on["update_starts"], update)
            return None
        stand_in = functools.partial(self._call_closure, closure, [update])
        if "closure" in kwargs:
            return args, {**kwargs, "closure": stand_in}
        return (args[0], stand_in, *args[2:]), kwargs

    @passes_through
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

    @never_compiled
    def after_step(self, optimizer: Optimizer, _args: object, _kwargs: object) -> None:
        if not is_dynamo_compiling() and (update := self._update(optimizer)) is not None:
            self._steps[optimizer] = update.number + 1
            tell(self._on["update_returned"], update)
            self._calls.update_ended()

    def _update(self, optimizer: Optimizer) -> Update | None:
        """None inside another step: a subclass or wrapper that calls one fires the hooks twice."""
        torchs = sys._getframe(2)
        frame = torchs.f_back
        while frame is not None and frame.f_code is not torchs.f_code:
            frame = frame.f_back
        if frame is not None or not self._calls.is_watched():
            return None
        number = self._steps.get(optimizer) or 0
        return Update(
            frame=torchs.f_back or torchs,
            optimizer=optimizer,
            number=number,
            is_sampled=is_sampled(number),
        )
