"""What the wrappers in torch report, and to whom."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from torch import Tensor, nn

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Listener(Protocol):
    """A `*_starts` that returns a bool tells whether the listener records that call."""

    compiled_call_starts: Callable[[], None]

    def module_starts(self, module: nn.Module, args: Args, kwargs: Kwargs) -> bool: ...
    def module_returned(self, result: Any) -> None: ...
    def call_raised(self, error: BaseException) -> None: ...

    def function_starts(self, func: Any, args: Args, kwargs: Kwargs, caller: FrameType) -> bool: ...
    def function_returned(self, result: Any) -> None: ...
    def function_raised(
        self,
        recorded: bool,
        func: Any,
        args: Args,
        kwargs: Kwargs,
        caller: FrameType,
        error: BaseException,
    ) -> None: ...

    def loss_scaled(self, loss: Any, scaled: Any, scale: Tensor | None) -> None: ...
    def backward_starts(self) -> bool: ...
    def backward_returned(self, backward: Any, args: Args, kwargs: Kwargs) -> None: ...
    def backward_raised(
        self, backward: Any, args: Args, kwargs: Kwargs, error: BaseException
    ) -> None: ...

    def optimizer_starts(self, optimizer: Any) -> None: ...
    def optimizer_returned(self, optimizer: Any) -> None: ...
    def loader_starts(self, loader: object) -> None: ...
