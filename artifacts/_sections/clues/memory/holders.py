"""Gives each living storage on the failing device to one holder."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from torch import Tensor, nn

from ...._devices import CUDA
from ...._devices.shortage import shortage_behind
from ...._host.budget import OutOfTime
from ...._records import memory as kinds
from ...._records.memory import LargeVariable, Memory, MemoryReading, Phase, TensorList
from ...._scene.live_frames import Position, module_calls, raised_through
from ...._scene.scene import Scene
from ...._scene.variable_names import named_tensors
from ...._scene.visible_values import positions_around
from ...._torch import internals, trees
from ...._torch.autograd_graph import is_stale_view, node_of
from ...._torch.graph_walk import GraphWalk, saved_by
from ...._torch.tensor_collections import collections
from ...._values import peek
from . import device, keepers
from .activations import Owners, by_module
from .ledger import Ledger

_MAX_VARIABLES = 5
_MAX_LISTS = 5
_SECONDS_TO_WALK = 1.0


def holders(scene: Scene) -> Memory | None:
    shortage = shortage_behind(scene.exception)
    if shortage is None:
        return None
    memory = device.measure(shortage)
    frames = raised_through(shortage.error)
    running = [call.module for call in module_calls(frames)]
    memory.phase = _phase(frames) or ("forward" if running else None)
    # What is not counted by then stays untraced.
    with suppress(OutOfTime), internals.without_function_modes():
        _Census(scene, memory).take(running[-1] if running else None)
    memory.in_use = max(memory.in_use, sum(memory.kinds.values()) + (memory.activations or 0))
    if (observer := scene.observer) is not None:
        watch = observer.memory_watch
        latest = [call for call in observer.current.module_calls if call.has_parameters][-1:]
        is_evaluating = any(call.training is False and call.grad_enabled for call in latest)
        is_training = memory.phase in ("backward", "optimizer") or watch.has_trained_in_eval_mode
        memory.evaluates_with_grad = is_evaluating and not is_training
        if memory.device == CUDA.name:
            memory.readings = [
                MemoryReading(calls, step, allocated[memory.index or 0])
                for calls, step, allocated in watch.readings.items()
                if (memory.index or 0) < len(allocated)
            ]
    return memory


def _phase(frames: list[Position]) -> Phase | None:
    """The innermost, since an optimizer may run a closure."""
    for position in reversed(frames):
        module = str(position.frame.f_globals.get("__name__"))
        if module.startswith("torch.autograd") and position.function in ("backward", "grad"):
            return "backward"
        if module.startswith("torch.optim."):
            return None if module_calls(frames[frames.index(position) :]) else "optimizer"
    return None


def _start_of_latest_call(scene: Scene, phase: Phase | None) -> int | None:
    """As the number of an autograd node. All the calls that a backward runs through are one."""
    if scene.observer is None:
        return None
    of_pass, of_call = (
        scene.observer.current.first_sequence,
        scene.observer.memory_watch.first_sequence,
    )
    return of_pass if phase == "backward" else of_call


class _Census:
    """The order matters: a storage goes to the first that asks, so a weight is never an activation,
    and neither is a data set of which a slice was saved.
    """

    def __init__(self, scene: Scene, memory: Memory) -> None:
        self._scene, self._memory = scene, memory
        self._ledger = Ledger(memory.device, memory.index)
        self._owners = Owners(scene.models)
        self._walk = GraphWalk(_SECONDS_TO_WALK)
        self._call_start = _start_of_latest_call(scene, memory.phase)
        self._lists: list[TensorList] = []

    def take(self, running: nn.Module | None) -> None:
        memory, (live, ours) = self._memory, keepers.live_tensors()
        positions = positions_around(self._scene.exception)
        values = list(keepers.named_values(positions, self._scene.models))
        named = [*named_tensors(positions), *(pair for pair in values if peek.is_tensor(pair[1]))]
        self._count_model(live)
        self._count_variables(list(collections(values)), named)
        results = [tensor for tensor in live if node_of(tensor) is not None]
        nodes = self._walk.new_nodes(results)
        memory.activations, memory.modules = by_module(
            nodes, results, running, self._owners, self._ledger
        )
        own = set(map(id, ours))
        self._add(kinds.OTHER_TENSORS, [tensor for tensor in live if id(tensor) not in own])
        self._add(kinds.RECORDER, ours)
        memory.variables = sorted(self._variables(named), key=lambda one: -one.bytes)[
            :_MAX_VARIABLES
        ]
        kept = (one for one in self._lists if one.bytes or one.graph_bytes)
        memory.lists = sorted(kept, key=lambda one: -one.bytes - one.graph_bytes)[:_MAX_LISTS]

    def _add(self, kind: str, tensors: list[Tensor]) -> int:
        size = self._ledger.count(tensors)
        self._memory.kinds[kind] = self._memory.kinds.get(kind, 0) + size
        return size

    def _count_model(self, live: list[Tensor]) -> None:
        models = self._scene.models.values()
        weights: list[Tensor] = [weight for model in models for weight in model.parameters()]
        weights += [tensor for tensor in live if peek.is_a(tensor, nn.Parameter)]
        self._add(kinds.PARAMETERS, weights)
        self._add(kinds.BUFFERS, [buffer for model in models for buffer in model.buffers()])
        leaves = (
            one for one in live if one.requires_grad and not is_stale_view(one) and one.is_leaf
        )
        self._add(kinds.GRADIENTS, [leaf.grad for leaf in leaves if leaf.grad is not None])
        states = [state for one in self._scene.optimizers for state in one.state.values()]
        self._add(
            kinds.OPTIMIZER_STATE, [t for state in states for t in trees.flatten(state, Tensor)]
        )

    def _count_variables(
        self, lists: list[tuple[str, list[Tensor]]], named: list[tuple[str, Tensor]]
    ) -> None:
        gathered = []
        for name, tensors in lists:
            kept = [one for one in tensors if node_of(one) is None or self._is_earlier(one, True)]
            graphs = sum(node_of(tensor) is not None for tensor in kept)
            self._lists.append(
                TensorList(name, self._add(kinds.VARIABLES, kept), len(kept), graphs)
            )
            gathered.append(kept)
        self._add(kinds.VARIABLES, [tensor for _, tensor in named if node_of(tensor) is None])
        for entry, kept in zip(self._lists, gathered, strict=True):
            entry.graph_bytes = self._add(
                kinds.EARLIER_GRAPHS, saved_by(self._walk.new_nodes(kept))
            )
        earlier = [(name, tensor) for name, tensor in named if self._is_earlier(tensor, False)]
        # A running sum is newer than its last term, and reaches all that the term does.
        for name, tensor in sorted(earlier, key=lambda pair: -_age(pair[1])):
            nodes = self._walk.new_nodes([tensor])
            saved = saved_by(nodes)
            # After a backward, the graph holds nothing.
            size = self._add(kinds.EARLIER_GRAPHS if saved else kinds.VARIABLES, [tensor, *saved])
            if (calls := self._owners.calls_in(nodes)) > 1:
                self._lists.append(TensorList(name, 0, 1, calls, size, is_tensor=True))

    def _is_earlier(self, tensor: Tensor, if_unknown: bool) -> bool:
        """Whether it has a graph from before the latest call."""
        if node_of(tensor) is None:
            return False
        return if_unknown if self._call_start is None else _age(tensor) < self._call_start

    def _variables(self, named: list[tuple[str, Any]]) -> Iterator[LargeVariable]:
        """Whatever kind they were counted as, but for the model's."""
        ledger = Ledger(self._memory.device, self._memory.index)
        for model in self._scene.models.values():
            ledger.count([*model.parameters(), *model.buffers()])
        for name, tensor in named:
            if not tensor.is_nested and (size := ledger.count([tensor])):
                yield LargeVariable(name, size, list(tensor.shape))


def _age(tensor: Tensor) -> int:
    return internals.sequence_number(node_of(tensor)) or 0
