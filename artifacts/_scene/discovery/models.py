"""Picks the models among all the modules in sight, the root first."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ..._host.user_files import is_users_class
from ..._torch.modules import all_modules, unwrap
from ..._values import peek
from ..._values.text import safe_file_name
from ..live_frames import is_built_module
from ..visible_values import Sighting

if TYPE_CHECKING:
    from torch import nn
    from torch.optim import Optimizer

ROOT_NAME = "model"
MAX_MODELS = 8


@dataclass
class _Candidate:
    module: nn.Module
    name: str | None
    parts: set[int]
    size: int
    trained: bool


def parameter_ids(optimizers: Iterable[Optimizer]) -> set[int]:
    groups = [
        group for optimizer in optimizers for group in peek.attributes(optimizer)["param_groups"]
    ]
    return {id(parameter) for group in groups for parameter in group.get("params", ())}


def own_parameters(module: nn.Module) -> list[nn.Parameter]:
    """A module's direct parameters; `parameters()` is often overridden."""
    stored = peek.attributes(module).get("_parameters", {})
    return [parameter for _, parameter in stored.items() if parameter is not None]


def choose_models(
    sightings: list[Sighting],
    failing: list[nn.Module],
    recorded: list[nn.Module],
    optimizers: list[Optimizer],
) -> dict[str, nn.Module]:
    """`failing` are the modules whose calls the error passed through, outermost first."""
    unnamed = [Sighting("", module, False, False) for module in (*failing, *recorded)]
    modules = _distinct([*sightings, *unnamed])
    criteria = _outermost([named for named in modules if _is_criterion(named[0])], optimizers)
    candidates = _outermost(_outside(criteria, modules), optimizers)
    if not any(candidate.size for candidate in candidates):
        # A model that computes its own loss may well be named after that.
        everything = _outermost(modules, optimizers)
        candidates = [candidate for candidate in everything if candidate.size] or candidates
    called = {id(unwrap(module)) for module in recorded}
    candidates.sort(
        key=lambda candidate: (
            candidate.trained,
            candidate.name == ROOT_NAME,
            bool(candidate.parts & called),
            candidate.size,
        ),
        reverse=True,
    )
    root = _owner(failing, candidates) or next(iter(candidates), None)
    if root is None:
        return {}
    in_use = called | {id(unwrap(module)) for module in failing}
    models = {ROOT_NAME: root.module}
    # A criterion whose weights are trained, as in ArcFace, has statuses worth listing.
    learning = [
        criterion
        for criterion in criteria
        if criterion.trained and criterion.parts.isdisjoint(root.parts)
    ]
    for candidate in {
        id(candidate.module): candidate for candidate in (*candidates, *learning)
    }.values():
        # Where nothing was recorded, a name in the user's code is the only sign of use.
        used = (
            candidate.trained
            or candidate.parts & in_use
            or (candidate.name is not None and not recorded)
        )
        if candidate is not root and candidate.size and used and len(models) < MAX_MODELS:
            models[unused_name(candidate.name or peek.type_name(candidate.module), models)] = (
                candidate.module
            )
    return models


def unused_name(name: str, models: dict[str, nn.Module]) -> str:
    """Other models' names prefix their paths, so they must differ from the root's children too."""
    name = safe_file_name(name).replace(".", "_")
    taken = {*models, *peek.attributes(unwrap(next(iter(models.values()))))["_modules"].keys()}
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 3))
    return next(option for option in (name, *numbered) if option not in taken)


def _distinct(sightings: list[Sighting]) -> list[tuple[nn.Module, str | None]]:
    modules: dict[int, nn.Module] = {}
    names: dict[int, str] = {}
    for sighting in sightings:
        if is_built_module(sighting.value):
            module = unwrap(sighting.value)
            modules[id(module)] = module
            if sighting.by_user and sighting.name != "self":
                names.setdefault(id(module), sighting.name)
    return [(module, names.get(key)) for key, module in modules.items()]


def _is_criterion(module: nn.Module) -> bool:
    if peek.inherits(module, "torch", "_Loss") or peek.inherits(module, "torchmetrics", "Metric"):
        return True
    return peek.type_name(module).endswith(("Loss", "Criterion"))


def _outside(
    criteria: list[_Candidate], modules: list[tuple[nn.Module, str | None]]
) -> list[tuple[nn.Module, str | None]]:
    """Leaves out a criterion's own network, but not a named model that it only refers to."""
    inside = {part for criterion in criteria for part in criterion.parts}
    return [
        (module, name)
        for module, name in modules
        if id(module) not in inside
        or (name and not _is_criterion(module) and is_users_class(type(module)))
    ]


def _outermost(
    modules: list[tuple[nn.Module, str | None]], optimizers: list[Optimizer]
) -> list[_Candidate]:
    """Those that are no part of another."""
    trained = parameter_ids(optimizers)
    children = {
        id(child)
        for module, _ in modules
        for _, child in peek.attributes(module)["_modules"].items()
    }
    found: list[_Candidate] = []
    covered: set[int] = set()
    # Parents first, so that each part is walked about once.
    for module, name in sorted(modules, key=lambda named: id(named[0]) in children):
        if id(module) in covered:
            continue
        parts = [part for _, part in all_modules(module)]
        parameters = {
            id(parameter): parameter for part in parts for parameter in own_parameters(part)
        }
        size = sum(map(_elements, parameters.values()))
        ids = set(map(id, parts))
        found = [candidate for candidate in found if id(candidate.module) not in ids]
        found.append(_Candidate(module, name, ids, size, not trained.isdisjoint(parameters)))
        covered |= ids
    return found


def _elements(parameter: nn.Parameter) -> int:
    is_lazy = peek.inherits(parameter, "torch", "UninitializedTensorMixin")
    return 1 if is_lazy else max(1, parameter.numel())


def _owner(failing: list[nn.Module], candidates: list[_Candidate]) -> _Candidate | None:
    """The model that the failing call went into. A bare transform or activation is no model."""
    any_weights = any(candidate.size for candidate in candidates)
    for module in failing:
        for candidate in candidates:
            if id(unwrap(module)) in candidate.parts and (candidate.size or not any_weights):
                return candidate
    return None
