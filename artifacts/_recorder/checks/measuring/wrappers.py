"""Which calls of a training step go through DistributedDataParallel, and which go around it."""

from dataclasses import dataclass
from types import FrameType

from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ...._host.frames import variables
from ...._host.sites import Site, user_site
from ...._records.rank_prints import Route
from ...._torch.modules import unwrap
from ..watching.check import Check
from ..watching.events import Call, ModuleCall
from ..watching.weak_map import WeakMap
from .rank_notes import ranks_of

_MAX_FRAMES = 24


@dataclass
class Wrapper:
    ranks: list[int]
    # The best that a call has taken since it was last read, and the line that chose it.
    route: Route | None = None
    site: Site | None = None
    no_sync_site: Site | None = None
    # When the route was last forgotten.
    step: int = 0


class Wrappers:
    def __init__(self, check: Check) -> None:
        self.all: WeakMap[DistributedDataParallel, Wrapper] = WeakMap()
        check.run.listen(check, DistributedDataParallel, "__init__", after=self._built)

    def _built(self, call: Call) -> None:
        self.all[call.args[0]] = Wrapper(ranks_of(call.args[0]))

    def around(self, module: nn.Module) -> DistributedDataParallel | None:
        """The one that holds this module, or that it holds."""
        for ddp, _ in self.all.items():
            if unwrap(ddp) is unwrap(module) or _holds(ddp, module) or _holds(module, ddp):
                return ddp
        return None


def route_of(call: ModuleCall, ddp: DistributedDataParallel) -> Route:
    """Lightning's steps run inside the wrapper's forward, which is then no call of the model."""
    if not _holds(call.module, ddp) and not _is_inside(call.frame, ddp):
        return "bypassed"
    return "ddp" if ddp.require_backward_grad_sync else "no-sync"


def caller_outside(frame: FrameType | None, model: nn.Module) -> Site | None:
    """The user's line that reached into the model, rather than a line of the model's methods."""
    while frame is not None and _holds(model, variables(frame).get("self")):
        frame = frame.f_back
    return user_site(frame)


def _holds(module: nn.Module, part: object) -> bool:
    return any(one is part for one in module.modules())


def _is_inside(frame: FrameType | None, ddp: DistributedDataParallel) -> bool:
    for _ in range(_MAX_FRAMES):
        if frame is None:
            break
        is_ddps = frame.f_globals.get("__name__") == DistributedDataParallel.__module__
        if is_ddps and variables(frame).get("self") is ddp:
            return True
        frame = frame.f_back
    return False
