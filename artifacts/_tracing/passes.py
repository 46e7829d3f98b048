"""The record of one pass, from its first module call to `backward`: enough to run it again.

An event holds no tensor that the pass itself made, only a `Link` to the event that made it.
"""

from __future__ import annotations

import random
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from . import internals, trees
from .inventory import Inventory, Saved
from .sites import Site

MAX_EVENTS = 1024
MAX_MODULE_CALLS = 256
MAX_COPIED_BYTES = 2**18
# A pass that references this much starts over, so that nothing large piles up on our account.
MAX_HELD_BYTES = 2**28
_MAX_LIGHT_BYTES = 2**22
_AUTOCAST_DEVICES = ("cpu", "cuda", "xpu", "mps")
_NUMBERS = (np.ndarray, int, float)
_CPU_GENERATOR = torch.default_generator


class Link:
    """The `position`-th tensor that an earlier event returned."""

    __slots__ = ("event", "position", "tensor")

    def __init__(self, event: int, position: int, tensor: Tensor) -> None:
        self.event = event
        self.position = position
        self.tensor = weakref.ref(tensor)


class Held:
    """A tensor from outside the pass: a copy if it is small, else the tensor and its version."""

    graph: str | None = None
    is_copy = False
    size = 0
    version: int | None = None

    def __init__(self, tensor: Tensor) -> None:
        self.requires_grad = tensor.requires_grad
        self.device = tensor.device
        self.values = tensor
        self.source: Callable[[], Tensor | None] = _nothing
        is_plain = (
            type(tensor) is Tensor and tensor.layout is torch.strided and not tensor.is_nested
        )
        self.layout = (tensor.shape if is_plain else shape_of(tensor), tensor.dtype)
        if not is_plain and isinstance(tensor, nn.Parameter):
            return
        self.version = internals.version_of(tensor)
        self.source = weakref.ref(tensor)
        self.size = tensor.nbytes if is_plain else tensor.numel() * tensor.element_size()
        if self.requires_grad:
            self.graph = None if tensor.grad_fn is None else tensor.grad_fn.name()
            self.values = tensor.detach()
        # A copy of a slice would be contiguous, and lose the error that `view` has with it.
        if is_plain and self.size <= MAX_COPIED_BYTES and tensor.is_contiguous():
            self.is_copy = True
            if tensor.is_cuda and not tensor.is_floating_point():
                # Indices on the host outlive a device-side assert. The copy does not wait.
                self.values = self.values.to("cpu", non_blocking=True)
            else:
                self.values = self.values.clone()

    @property
    def was_overwritten(self) -> bool:
        if self.is_copy or self.version is None:
            return False
        return internals.version_of(self.values) != self.version


def _nothing() -> None:
    return None


class RandomState(NamedTuple):
    cpu: Tensor
    cuda: tuple[int, Tensor] | None = None
    python: Any = None
    numpy: Any = None

    @classmethod
    def take(cls, *, beyond_torch: bool) -> RandomState:
        cuda = None
        if torch.cuda.is_initialized():
            device = torch.cuda.current_device()
            cuda = (device, torch.cuda.default_generators[device].get_state())
        if not beyond_torch:
            return cls(_CPU_GENERATOR.get_state(), cuda)
        return cls(_CPU_GENERATOR.get_state(), cuda, random.getstate(), _numpy_state())

    def has_moved_beyond_torch(self) -> bool:
        if self.python is None:
            return False
        if random.getstate() != self.python:
            return True
        now, then = (trees.flatten(each, _NUMBERS) for each in (_numpy_state(), self.numpy))
        return not all(map(np.array_equal, now, then))

    def restore(self, *, on_cpu: bool) -> None:
        _CPU_GENERATOR.set_state(self.cpu)
        if self.cuda is not None and not on_cpu:
            torch.cuda.default_generators[self.cuda[0]].set_state(self.cuda[1])
        if self.python is not None:
            random.setstate(self.python)
            np.random.set_state(self.numpy)


def _numpy_state() -> dict[str, Any]:
    return np.random.get_state(legacy=False)


def autocast_state() -> tuple[tuple[str, torch.dtype], ...]:
    """(device type, dtype) for each kind of device on which autocast is on."""
    if not internals.any_autocast():
        return ()
    return tuple(
        (device, torch.get_autocast_dtype(device))
        for device in _AUTOCAST_DEVICES
        if torch.is_autocast_enabled(device)
    )


@dataclass(slots=True, eq=False)
class Event:
    """A call to a module, to a torch function between modules, or to `backward`."""

    kind: str
    # Gives the module or function; None once a model has been deleted.
    target: Callable[[], Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    site: Site | None
    grad_enabled: bool
    autocast: tuple[tuple[str, torch.dtype], ...]
    random_state: RandomState | None
    inventory: Inventory | None = None
    state: list[Saved] | None = None
    training: bool = True
    is_custom_function: bool = False
    # Holding the error itself would keep all its frames alive.
    raised: tuple[int, type] | None = None

    @property
    def has_parameters(self) -> bool:
        return self.inventory is not None and bool(self.inventory.parameters)

    def named_arguments(self) -> dict[str, Any]:
        names = self.inventory.argument_names if self.inventory else ()
        positional = {
            names[position] if position < len(names) else f"args[{position}]": value
            for position, value in enumerate(self.args)
        }
        return positional | self.kwargs

    def links(self) -> list[Link]:
        return trees.flatten((self.args, self.kwargs), Link)


class Pass:
    def __init__(self, step: int) -> None:
        self.step = step
        self.events: list[Event] = []
        self.module_calls: list[Event] = []
        self.closed = False
        self.held_bytes = 0
        # Set when a GradScaler scaled the loss: the loss before, and the scale.
        self.scaled: tuple[Tensor, Tensor] | None = None
        # Parameters that the pass used outside any module.
        self.loose_parameters: dict[int, Tensor] = {}
        # Autograd nodes numbered below this are from before the pass.
        self.first_sequence = internals.next_sequence_number()
        # A custom Function's node number -> its event. Its results are known only by their node.
        self.custom_functions: dict[int, int] = {}
        # The latest calls that took a result's values into Python, such as `item`.
        self.exits: list[tuple[str, Site | None]] = []
        self._links: dict[int, Link] = {}
        self._held: dict[int, Held] = {}

    @property
    def is_full(self) -> bool:
        return (
            len(self.events) >= MAX_EVENTS
            or len(self.module_calls) >= MAX_MODULE_CALLS
            or self.held_bytes >= MAX_HELD_BYTES
        )

    @property
    def has_forward(self) -> bool:
        return any(event.kind != "backward" for event in self.events)

    @property
    def is_light(self) -> bool:
        return self.held_bytes <= _MAX_LIGHT_BYTES

    def differentiable_results(self) -> list[Tensor]:
        """The results that the script still has and could call backward on, oldest first."""
        links = sorted(self._links.values(), key=lambda link: link.event)
        results = (link.tensor() for link in links)
        return [each for each in results if each is not None and each.requires_grad]

    def link_of(self, tensor: Tensor) -> Link | None:
        link = self._links.get(id(tensor))
        if link is not None and link.tensor() is tensor:
            return link
        if self.custom_functions and tensor.grad_fn is not None:
            event = self.custom_functions.get(internals.sequence_number(tensor.grad_fn) or -1)
            return None if event is None else Link(event, tensor.output_nr, tensor)
        return None

    def uses_own_results(self, tensors: list[Tensor]) -> bool:
        return any(self.link_of(tensor) is not None for tensor in tensors)

    def add(
        self,
        kind: str,
        target: Callable[[], Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        site: Site | None,
        *,
        draws: bool = True,
        beyond_torch: bool = False,
    ) -> Event:
        event = Event(
            kind,
            target,
            tuple(map(self._recorded, args)),
            dict(zip(kwargs, map(self._recorded, kwargs.values()), strict=True))
            if not trees.ATOMS.issuperset(map(type, kwargs.values()))
            else dict(kwargs),
            site,
            torch.is_grad_enabled(),
            autocast_state(),
            RandomState.take(beyond_torch=beyond_torch) if draws else None,
        )
        self.events.append(event)
        return event

    def note_results(self, result: Any) -> None:
        """Remember the last event's tensors, weakly."""
        event = len(self.events) - 1
        if type(result) is Tensor:
            self._links[id(result)] = Link(event, 0, result)
            return
        for position, tensor in enumerate(trees.flatten(result, Tensor)):
            if not isinstance(tensor, nn.Parameter):
                self._links[id(tensor)] = Link(event, position, tensor)

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._links.clear()
            self._held.clear()

    def input_layout(self) -> list[tuple[Any, ...]]:
        """Cheap to compare, so that equal batches can share one description."""
        return [held.layout for held in self._held.values()]

    def _recorded(self, argument: Any) -> Any:
        if type(argument) is Tensor:
            return self._record(argument)
        if type(argument) in trees.ATOMS:
            return argument
        return trees.replace(argument, Tensor, self._record)

    def _record(self, tensor: Tensor) -> Link | Held:
        link = self.link_of(tensor)
        if link is not None:
            return link
        held = self._held.get(id(tensor))
        if held is None or held.source() is not tensor or _changed(held, tensor):
            held = self._held[id(tensor)] = Held(tensor)
            if held.source is _nothing:
                self.loose_parameters[id(tensor)] = tensor
            else:
                self.held_bytes += held.size
        return held


def _changed(held: Held, tensor: Tensor) -> bool:
    return held.version != internals.version_of(tensor)


def describe_inputs(event: Event) -> list[dict[str, Any]]:
    """Name, shape and dtype of each tensor that a call took from outside its pass."""
    return [
        {"name": name, "shape": shape_of(held.values), "dtype": dtype_name(held.values.dtype)}
        for name, held in trees.leaves(event.named_arguments(), Held)[:16]
    ]


def shape_of(tensor: Tensor) -> list[int] | None:
    if tensor.is_nested or nn.parameter.is_lazy(tensor):
        return None
    return list(tensor.shape)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype)[len("torch.") :]
