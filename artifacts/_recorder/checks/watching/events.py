"""What checks are told of. An event holds the user's objects, so a check must not keep one."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from ...._host.sites import Site, is_user_file
from ...._torch import trees
from ...places import site_at, user_place


@dataclass(eq=False, kw_only=True)
class Event:
    # The frame that made the call, which may be a library's.
    frame: FrameType

    @property
    def site(self) -> Site | None:
        """The innermost line of the user's that leads here."""
        return site_at(user_place(self.frame))

    @property
    def is_users(self) -> bool:
        """Whether their own code made the call, with no library in between."""
        return is_user_file(self.frame.f_code.co_filename)


@dataclass(eq=False, kw_only=True)
class Call(Event):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # As the run has it. Checks themselves are called with gradients off.
    grad_enabled: bool
    # Set once it has returned.
    result: Any = None

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        return self.args[position] if position < len(self.args) else self.kwargs.get(name, default)

    def inputs(self) -> list[Tensor]:
        return trees.flatten((self.args, self.kwargs), Tensor)

    def outputs(self) -> list[Tensor]:
        return trees.flatten(self.result, Tensor)


@dataclass(eq=False, kw_only=True)
class ModuleCall(Call):
    module: nn.Module
    # The call that this one is inside; None for one that the script made.
    parent: ModuleCall | None = None
    # Whether the layers and functions inside it are reported too.
    is_close: bool = False
    # For a check to pass something from the call's start to its return.
    notes: dict[str, Any] = field(default_factory=dict)

    @property
    def outermost(self) -> ModuleCall:
        return self if self.parent is None else self.parent.outermost


@dataclass(eq=False, kw_only=True)
class FunctionCall(Call):
    """A torch function, method or operator. What one calls in turn is not seen."""

    function: Any
    # `cross_entropy`, `sub`, `__getitem__`; for a property, such as `data`, the property's.
    name: str
    # The module whose forward made the call, if any.
    inside: ModuleCall | None


@dataclass(eq=False, kw_only=True)
class Backward(Event):
    losses: list[Tensor]
    # How many came before it.
    number: int
    # Whether the pass that led to it was looked at closely.
    is_close: bool


@dataclass(eq=False, kw_only=True)
class Update(Event):
    """One `optimizer.step()`."""

    optimizer: Optimizer
    # How many steps this optimizer took before.
    number: int
    # True for an optimizer's first few steps, and ever more rarely after.
    is_sampled: bool

    def parameters(self) -> list[Tensor]:
        return list(parameters_of(self.optimizer))


def parameters_of(optimizer: Optimizer) -> Iterator[Tensor]:
    return (tensor for group in optimizer.param_groups for tensor in group["params"])
