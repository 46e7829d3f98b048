"""The parameters over which DDP has raised: those without a gradient, or one that had two."""

from collections.abc import Iterator
from typing import Any

from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ..._host.tracebacks import error_chain
from ..._origins.failing import message_of
from ..._records.clues import Holder, ModelPart, Reduction
from ..._scene.live_frames import chain_positions, running_module
from ..._scene.scene import Scene
from ..._scene.visible_values import live_instances
from ..._torch import autograd_graph, reducer
from ..._torch.modules import class_names, join, module_names, unwrap
from .backward import failed_losses

_MAX_PARTS = 50


def unfinished(scene: Scene) -> Reduction | None:
    message = "\n".join(map(message_of, error_chain(scene.exception)))
    twice = reducer.index_marked_twice(message)
    ddp = _raising(scene) if twice is None else _only_one()
    if ddp is None:
        return None
    indices, is_complete = (
        ([twice], True) if twice is not None else reducer.unmarked_indices(ddp, message)
    )
    reduced = reducer.reduced_parameters(ddp) if indices else []
    if not reduced:
        return None
    blamed = [reduced[index] for index in indices]
    search = _Search({*map(id, reduced)}, {*map(id, blamed)}, module_names(scene.models))
    nodes = autograd_graph.nodes(failed_losses(scene))
    return Reduction(
        problem="unused" if twice is None else "ready-twice",
        parts=list(search.parts(unwrap(ddp), "", []))[:_MAX_PARTS],
        count=len(blamed),
        is_complete=is_complete,
        frozen=sum(not parameter.requires_grad for parameter in blamed),
        finds_unused=bool(ddp.find_unused_parameters),
        is_static=bool(ddp.static_graph),
        finished_before=reducer.has_finished_a_backward(ddp),
        has_reentrant_checkpoint=any("CheckpointFunction" in node.name() for node in nodes),
    )


def _raising(scene: Scene) -> Any:
    """The DDP that refused to begin a forward. Any message may have been put on the error since."""
    last = list(chain_positions(scene.exception))[-1:]
    if not last or last[0].function not in ("_pre_forward", "_check_reducer_finalized"):
        return None
    module = running_module(last[0].frame)
    return module if isinstance(module, DistributedDataParallel) else None


def _only_one() -> Any:
    """An error in a backward has no frame of DDP's."""
    found = list(live_instances(DistributedDataParallel))
    return found[0] if len(found) == 1 else None


class _Search:
    def __init__(self, reduced: set[int], blamed: set[int], names: dict[int, str]) -> None:
        self._reduced, self._blamed, self._names = reduced, blamed, names

    def parts(self, module: nn.Module, path: str, holders: list[Holder]) -> Iterator[ModelPart]:
        """The largest modules that hold only blamed parameters, and the rest one by one."""
        path = self._names.get(id(module), path)
        held = {
            id(parameter): join(path, name)
            for name, parameter in nn.Module.named_parameters(module)
            if id(parameter) in self._reduced
        }
        if self._blamed.isdisjoint(held):
            return
        if holders and self._blamed.issuperset(held):
            yield ModelPart(path, True, list(held.values()), holders)
            return
        classes = class_names(module)
        for name, parameter in nn.Module.named_parameters(module, recurse=False):
            if id(parameter) in self._blamed:
                own = join(path, name)
                yield ModelPart(own, False, [own], [Holder(classes, name), *holders])
        for name, child in nn.Module.named_children(module):
            yield from self.parts(child, join(path, name), [Holder(classes, name), *holders])
