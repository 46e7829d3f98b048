"""The `model` section: each model's tree of modules."""

from __future__ import annotations

from collections.abc import Hashable

from torch import nn
from torch.nn.parameter import is_lazy

from .._containment import Unavailable
from .._host.sites import is_user_file
from .._records.model import Model, Models, Module
from .._scene.scene import Captured, Scene
from .._torch.module_tree import members, type_name, walk
from .._values.redaction.redactor import Redactor
from .._values.text import one_line

_LONGEST_EXTRA = 300


def capture(scene: Scene) -> Captured:
    if not scene.models:
        raise Unavailable("no model was found")
    models = [describe_model(name, model, scene.redactor) for name, model in scene.models.items()]
    return Captured(Models(models))


def describe_model(name: str, model: nn.Module, redactor: Redactor) -> Model:
    rows: list[Module] = []
    branch: list[tuple[Module, set[Hashable]]] = []
    first_paths: dict[int, str] = {}
    for place in walk(model):
        sizes = {
            member.identity: 0 if is_lazy(member.tensor) else member.tensor.numel()
            for member in members(place.module)
            if member.kind == "parameter"
        }
        first_path = first_paths.setdefault(id(place.module), place.path)
        row = Module(
            path=place.path,
            depth=place.depth,
            type=type_name(place.module),
            extra=_extra(place.module, redactor),
            parameters=sum(sizes.values()),
            training=bool(getattr(place.module, "training", True)),
            same_as=None if first_path == place.path else first_path,
        )
        rows.append(row)
        branch[place.depth :] = [(row, set())]
        for above, counted in branch:
            above.total_parameters += sum(n for key, n in sizes.items() if key not in counted)
            counted.update(sizes)
    return Model(name, rows[0].type, rows)


def tree_text(model: Model) -> str:
    """One indented line per module."""
    lines = []
    modes: list[bool] = []
    for row in model.modules:
        modes[row.depth :] = [row.training]
        remarks = []
        if row.total_parameters:
            remarks.append(f"{row.total_parameters:,} parameters")
        if row.depth == 0 or modes[-1] != modes[-2]:
            remarks.append("train mode" if row.training else "eval mode")
        if row.same_as is not None:
            remarks.append(f"same module as {row.same_as}")
        line = f"{'  ' * row.depth}{row.path or model.name}: {row.type}({row.extra})"
        lines.append(one_line(f"{line}  # {', '.join(remarks)}" if remarks else line))
    return "\n".join(lines) + "\n"


def _extra(module: nn.Module, redactor: Redactor) -> str:
    """The module's settings, from the nearest `extra_repr` that is not the user's own code."""
    for cls in type(module).__mro__:
        method = vars(cls).get("extra_repr")
        code = getattr(method, "__code__", None)
        if method is None or code is None or is_user_file(code.co_filename):
            continue
        try:
            text = str(method(module))
        except Exception:
            return ""  # it reads attributes that the user may have removed or never set
        text = " ".join(redactor.text(text).split())
        return text if len(text) <= _LONGEST_EXTRA else text[: _LONGEST_EXTRA - 3] + "..."
    return ""
