"""What the user's code calls its tensors, and how one of its lines is quoted in a bundle."""

import linecache
from collections.abc import Iterable, Iterator
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

from .._host.sites import Site
from .._host.user_files import relative_name
from .._records.site import Site as QuotedSite
from .._values import peek
from .._values.redaction.clipping import clip
from .live_frames import Position, variables
from .scene import Scene

_MAX_CODE = 160
_MAX_ITEMS = 64
_DEPTH = 2


def named_tensors(positions: list[Position]) -> list[tuple[str, Any]]:
    """Tensors in the user's variables: the innermost frame's first, and plain names first."""
    users = [position for position in positions[::-1] if position.is_user]
    # A forward's argument has a name already; the caller's says where the tensor came from.
    users.sort(key=lambda position: position.function == "forward")
    found = [
        pair
        for position in users
        for name, value in variables(position.frame).items()
        if name[:1] != "_"
        for pair in _tensors_in(name, value, _DEPTH)
    ]
    return sorted(found, key=lambda pair: "[" in pair[0] or "." in pair[0])


def _tensors_in(name: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    if peek.is_tensor(value):
        yield name, value
    elif depth and not peek.is_a(value, type, ModuleType, FunctionType):
        if peek.is_a(value, dict):
            inside = [(f"{name}[{k!r}]", v) for k, v in _first(dict.items(value)) if type(k) is str]
        elif peek.is_a(value, tuple) or type(value) is list:
            items = value if type(value) is list else tuple.__iter__(value)
            inside = [(f"{name}[{index}]", item) for index, item in _first(enumerate(items))]
        else:
            fields = _first(peek.attributes(value).items())
            inside = [(f"{name}.{key}", item) for key, item in fields if key[:1] != "_"]
        for label, item in inside:
            yield from _tensors_in(label, item, depth - 1)


def _first(pairs: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Any]]:
    return list(islice(pairs, _MAX_ITEMS))


def tensor_names(positions: list[Position]) -> dict[int, str]:
    return {id(tensor): name for name, tensor in reversed(named_tensors(positions))}


def quote(site: Site | None, scene: Scene) -> QuotedSite | None:
    if site is None:
        return None
    file = relative_name(site.file, scene.project_root)
    code = clip(linecache.getline(site.file, site.line).strip(), scene.redactor, _MAX_CODE)
    return QuotedSite(file, site.line, code, function=site.function)
