"""What the user calls a module or a parameter, and which line of theirs made it."""

from types import FrameType
from typing import Any

from torch import Tensor, nn

from ...._host.frames import variables
from ...._host.sites import Site
from ...._torch import internals
from ...._torch.modules import clean_name, unwrap
from ...places import Place, site_at, user_place
from .weak_map import WeakMap

_MAX_NODES = 100_000
_MAX_OWNER_DISTANCE = 12


class Names:
    def __init__(self) -> None:
        self._models: WeakMap[nn.Module, None] = WeakMap()
        self._met: WeakMap[nn.Module, None] = WeakMap()
        self._built: WeakMap[object, Place] = WeakMap()
        self._nodes: dict[int, Place | None] = {}

    def models(self) -> list[nn.Module]:
        """The living modules that the script called, or whose methods called their layers."""
        return [model for model, _ in self._models.items()]

    def model_of(self, module: nn.Module) -> nn.Module:
        """The largest model that holds this module, else itself."""
        module = unwrap(module)
        holders = [m for m in self.models() if any(part is module for part in m.modules())]
        return max(holders, key=lambda model: len(list(model.modules())), default=module)

    def path(self, module: nn.Module) -> str:
        """Empty for a model itself. It searches, so ask only to word a finding."""
        module = unwrap(module)
        parts = self.model_of(module).named_modules()
        return next((clean_name(path) for path, part in parts if part is module), "")

    def parameter(self, tensor: Tensor) -> str | None:
        """It searches, so ask only to word a finding."""
        found = (
            clean_name(name)
            for model in self.models()
            for name, parameter in model.named_parameters()
            if parameter is tensor
        )
        return max(found, key=len, default=None)

    def built_at(self, value: object) -> Site | None:
        """For modules and optimizers, and for whatever `note_built` was told of."""
        return site_at(self._built.get(value))

    def site_of_node(self, node: Any) -> Site | None:
        """The line that made a node of the autograd graph, in the close pass under way."""
        return site_at(self._nodes.get(internals.sequence_number(node) or 0))

    def note_built(self, value: object, frame: FrameType | None) -> None:
        while frame is not None and _self_of(frame, "__init__") is value:
            frame = frame.f_back
        if (place := user_place(frame)) is not None:
            self._built[value] = place

    def note_nodes(self, first: int, end: int, frame: FrameType) -> None:
        if len(self._nodes) < _MAX_NODES:
            self._nodes.update(dict.fromkeys(range(first, end), user_place(frame)))

    def forget_nodes(self) -> None:
        self._nodes.clear()

    def meet(self, module: nn.Module, frame: FrameType | None) -> None:
        """Lightning's `training_step`, like any other method, calls layers and not their model."""
        if module in self._met:
            return
        self._met[module] = None
        model = unwrap(module)
        for _ in range(_MAX_OWNER_DISTANCE):
            if frame is None:
                break
            owner = _self_of(frame)
            if isinstance(owner, nn.Module) and any(part is model for part in owner.modules()):
                model = unwrap(owner)
            frame = frame.f_back
        self._models[model] = None


def _self_of(frame: FrameType, function: str | None = None) -> object:
    code = frame.f_code
    if not code.co_argcount or function not in (None, code.co_name):
        return None
    return variables(frame).get(code.co_varnames[0])
