"""What holds the memory when an allocation has failed."""

import re
from collections.abc import Iterable
from typing import Any

import psutil
from torch import Tensor, nn

from ..._devices import CUDA
from ..._host.tracebacks import error_chain
from ..._records.clues import LargeVariable, Memory, TensorList
from ..._scene.live_frames import variables
from ..._scene.scene import Scene
from ..._scene.variable_names import named_tensors
from ..._scene.visible_values import live_instances, positions_around
from ..._torch import internals, trees
from ..._values import peek

_OUT_OF_MEMORY = re.compile(r"out of memory|can't allocate memory|not enough memory|bad_alloc")
_MAX_VARIABLES = 5
_MIN_LIST_LENGTH = 8


def holders(scene: Scene) -> Memory | None:
    errors = [error for error in error_chain(scene.exception) if _is_out_of_memory(error)]
    if not errors:
        return None
    ledger = _Ledger(CUDA.name if CUDA.is_source_of(errors[0]) else "cpu")
    parameters = [weight for model in scene.models.values() for weight in model.parameters()]
    states = [state for optimizer in scene.optimizers for state in optimizer.state.values()]
    positions = positions_around(scene.exception)
    kinds = {
        "parameters": ledger.count(parameters),
        "gradients": ledger.count(weight.grad for weight in parameters if weight.grad is not None),
        "optimizer state": ledger.count(
            t for state in states for t in trees.flatten(state, Tensor)
        ),
    }
    lists = [
        TensorList(name, ledger.count(tensors), len(tensors), graphs)
        for position in positions
        if position.is_user
        for name, tensors, graphs in _tensor_lists(variables(position.frame))
    ]
    named = [
        LargeVariable(name, size, list(tensor.shape))
        for name, tensor in named_tensors(positions)
        if not tensor.is_nested and not nn.parameter.is_lazy(tensor)
        if (size := ledger.count([tensor]))
    ]
    kinds["the script's variables"] = ledger.total - sum(kinds.values())
    kinds["other tensors"] = ledger.count(live_instances(Tensor))
    largest = sorted(named, key=lambda variable: -variable.bytes)[:_MAX_VARIABLES]
    memory = Memory(ledger.device, kinds, largest, lists)
    if ledger.device == "cpu":
        memory.in_use = psutil.Process().memory_info().rss
        memory.capacity = psutil.virtual_memory().total
    else:
        memory.in_use, memory.reserved, memory.capacity = CUDA.memory_use()
        memory.activations = max(memory.in_use - ledger.total, 0)
    return memory


def _is_out_of_memory(error: BaseException) -> bool:
    is_named_so = peek.type_name(error).endswith("MemoryError")
    return is_named_so or any(type(a) is str and _OUT_OF_MEMORY.search(a) for a in error.args)


class _Ledger:
    """Counts each storage on one kind of device once."""

    def __init__(self, device: str) -> None:
        self.device = device
        self.total = 0
        self._counted: set[int | None] = {None}

    def count(self, tensors: Iterable[Tensor]) -> int:
        size = 0
        for tensor in tensors:
            if type(tensor) in (Tensor, nn.Parameter) and tensor.device.type == self.device:
                key = internals.storage_key(tensor)
                if key not in self._counted:
                    self._counted.add(key)
                    size += tensor.untyped_storage().nbytes()
        self.total += size
        return size


def _tensor_lists(found: dict[str, Any]) -> Iterable[tuple[str, list[Tensor], int]]:
    """Lists that gather a tensor at each step, and how many of those keep a graph alive."""
    for name, value in found.items():
        if type(value) is list and len(value) >= _MIN_LIST_LENGTH and isinstance(value[-1], Tensor):
            tensors = [item for item in value if isinstance(item, Tensor)]
            yield name, tensors, sum(tensor.grad_fn is not None for tensor in tensors)
