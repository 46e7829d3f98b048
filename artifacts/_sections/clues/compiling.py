"""The user's line at which torch.compile gave up, and the module that it belongs to."""

from types import FunctionType

from torch import nn

from ..._host.sites import Site, is_user_file
from ..._host.tracebacks import error_chain
from ..._records.clues import CompileSite
from ..._scene.scene import Scene
from ..._scene.variable_names import quote
from ..._values import peek
from .model_parts import named_parts


def compiled_line(scene: Scene) -> CompileSite | None:
    for error in error_chain(scene.exception):
        stack = peek.attributes(error).get("real_stack")
        sites = [Site(frame.filename, frame.lineno or 0, frame.name) for frame in stack or ()]
        users = [site for site in sites if is_user_file(site.file)]
        if users:
            return CompileSite(quote(users[-1], scene), _modules_running(users, scene))
    return None


def _modules_running(sites: list[Site], scene: Scene) -> list[str]:
    """Compiled code has no frames, so this is every module whose class has the innermost line."""
    parts = list(named_parts(scene))
    for site in reversed(sites):
        if paths := [path for path, part in parts if _has_line(type(part), site)]:
            return paths[:8]
    return []


def _has_line(kind: type[nn.Module], site: Site) -> bool:
    method = peek.class_attribute(kind, site.function)
    if type(method) is not FunctionType or method.__code__.co_filename != site.file:
        return False
    return any(line == site.line for _, _, line in method.__code__.co_lines())
