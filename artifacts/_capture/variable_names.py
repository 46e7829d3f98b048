"""What the user's code calls its tensors, and how one of its lines is quoted in a bundle."""

import linecache
import sys
from typing import Any

from .._tracing import trees
from .._tracing.sites import Site
from .._values.summaries import clip
from .live_frames import Position, variables
from .scene import Scene
from .user_files import relative_name

_MAX_CODE = 160


def named_tensors(positions: list[Position]) -> list[tuple[str, Any]]:
    """Tensors in the user's variables: the innermost frame's first, and plain names first."""
    tensor = sys.modules["torch"].Tensor
    found: list[tuple[str, Any]] = []
    # A forward's argument has a name already; the caller's says where the tensor came from.
    for position in sorted(reversed(positions), key=lambda each: each.function == "forward"):
        if position.is_user:
            for name, value in variables(position.frame).items():
                if type(value) in (tuple, list, dict) or issubclass(type(value), tensor):
                    found += trees.leaves(value, tensor, name, 2) if name[0] != "_" else []
    return sorted(found, key=lambda pair: "[" in pair[0])


def tensor_names(positions: list[Position]) -> dict[int, str]:
    return {id(tensor): name for name, tensor in reversed(named_tensors(positions))}


def quote(site: Site | None, scene: Scene) -> dict[str, Any] | None:
    if site is None:
        return None
    code = linecache.getline(site.file, site.line).strip()
    return {
        "file": relative_name(site.file, scene.project_root),
        "line": site.line,
        "function": site.function,
        "code": clip(code, scene.redactor, _MAX_CODE),
    }
