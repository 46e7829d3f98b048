"""How a pass remembers a tensor: by a link if it made the tensor itself, else by holding it."""

from collections.abc import Callable
from operator import attrgetter
from weakref import ref

import torch
from torch import Tensor, nn

from .._devices import accelerator_for
from .._torch.internals import nothing, version_of

MAX_COPIED_BYTES = 2**18

_traits = attrgetter("is_cpu", "layout", "is_nested", "requires_grad")
_OF_A_CPU_BATCH = (True, torch.strided, False, False)
_layout = attrgetter("shape", "dtype")


class Link:
    """The `position`-th tensor that an earlier event returned."""

    __slots__ = ("event", "position", "tensor")

    def __init__(self, event: int, position: int, tensor: Tensor) -> None:
        self.event = event
        self.position = position
        self.tensor = ref(tensor)


class Held:
    """A tensor from outside the pass: a copy if it is small, else the tensor and its version."""

    device = torch.device("cpu")
    graph: str | None = None
    is_copy = False
    is_parameter = False
    requires_grad = False
    size = 0
    source: Callable[[], Tensor | None] = staticmethod(nothing)
    version: int | None = None

    def __init__(self, tensor: Tensor) -> None:
        self.values = tensor
        if type(tensor) is Tensor and _traits(tensor) == _OF_A_CPU_BATCH:
            self.layout = _layout(tensor)
            self.size = tensor.nbytes
            # A copy of a slice would be contiguous, and lose the error that `view` has with it.
            if self.size <= MAX_COPIED_BYTES and tensor.is_contiguous():
                self.values, self.is_copy = tensor.clone(), True
        else:
            self._hold_other_kind(tensor)
            if self.is_parameter:
                return
        self.version = version_of(tensor)
        self.source = ref(tensor)

    def _hold_other_kind(self, tensor: Tensor) -> None:
        self.requires_grad = tensor.requires_grad
        self.device = tensor.device
        is_plain = (
            type(tensor) is Tensor and tensor.layout is torch.strided and not tensor.is_nested
        )
        if is_plain and not self.requires_grad:
            self.layout = _layout(tensor)
        else:
            self.layout = (shape_of(tensor), tensor.dtype)
            self.is_parameter = isinstance(tensor, nn.Parameter)
        if self.is_parameter:
            return
        self.size = tensor.numel() * tensor.element_size()
        if self.requires_grad:
            self.graph = None if tensor.grad_fn is None else tensor.grad_fn.name()
            self.values = tensor.detach()
        if is_plain and self.size <= MAX_COPIED_BYTES and tensor.is_contiguous():
            self.is_copy = True
            self.values = accelerator_for(self.device).snapshot(self.values)

    @property
    def was_overwritten(self) -> bool:
        if self.is_copy or self.version is None:
            return False
        return version_of(self.values) != self.version

    def on_its_device(self) -> Tensor:
        try:
            return self.values.to(self.device)
        except RuntimeError:
            return self.values


def shape_of(tensor: Tensor) -> list[int] | None:
    if tensor.is_nested or nn.parameter.is_lazy(tensor):
        return None
    return list(tensor.shape)
