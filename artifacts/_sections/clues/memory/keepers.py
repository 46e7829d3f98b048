"""Who keeps tensors alive: the script's lists and dicts, by name, and our own recorder."""

import gc
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import compress
from typing import Any

from torch import Tensor, nn

from .... import _recorder
from ...._scene.live_frames import Position, variables
from ...._scene.visible_values import script_globals
from ...._torch.modules import all_modules, join, own_attributes, unwrap
from ...._values import peek

_RECORDER_DEPTH = 4


def named_values(
    positions: list[Position], models: Mapping[str, nn.Module]
) -> Iterator[tuple[str, Any]]:
    """The user's variables and globals, and the attributes of the models' parts."""
    scopes = [variables(position.frame) for position in positions if position.is_user]
    for scope in (*scopes, *script_globals(positions)):
        yield from ((name, value) for name, value in list(scope.items()) if name[:1] != "_")
    for model_name, model in models.items():
        for path, module in all_modules(unwrap(model)):
            owner = join(model_name, path)
            yield from ((f"{owner}.{name}", value) for name, value in own_attributes(module))


def live_tensors() -> tuple[list[Tensor], list[Tensor]]:
    """All that Python knows of, and those that the recorder refers to. One look at every object."""
    everything = gc.get_objects()
    types = list(map(type, everything))
    # By id, since hashing a class would run its metaclass's code.
    keys = list(map(id, types))
    kinds = dict(zip(keys, types, strict=True))

    def instances(is_wanted: Callable[[type], bool]) -> list[Any]:
        wanted = {key for key, kind in kinds.items() if is_wanted(kind)}
        return list(compress(everything, map(wanted.__contains__, keys)))

    ours = instances(lambda kind: peek.class_module(kind).startswith(f"{_recorder.__name__}."))
    return instances(partial(type.__subclasscheck__, Tensor)), _tensors_behind(ours)


def _tensors_behind(level: list[Any]) -> list[Tensor]:
    """Directly, or through plain containers."""
    found: list[Tensor] = []
    for _ in range(_RECORDER_DEPTH):
        inner = gc.get_referents(*level)
        found += filter(peek.is_tensor, inner)
        level = [value for value in inner if type(value) in (dict, list, tuple, deque)]
    return found
