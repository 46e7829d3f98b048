"""What one collector asks for, and how nested collectors add up to one scene."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from .._host.hydra_job import launch_directory
from .._scene.additions import (
    Addition,
    ConfigAddition,
    DatasetAddition,
    ModelAddition,
    OptimizerAddition,
)
from .._scene.scene import Options, Scene
from .._storage.layout import DEFAULT_DIRECTORY


@dataclass(eq=False)
class Plan:
    directory: Path
    # False for the default directory, which gives way to one that an outer collector chose.
    directory_is_chosen: bool
    options: Options
    additions: list[Addition] = field(default_factory=list)
    context: dict[str, Any] = field(default_factory=dict)
    command: list[str] | None = None
    outer_command: str | None = None
    reported_non_finite: bool = False

    @classmethod
    def create(cls, directory: str | os.PathLike[str], options: Options) -> Plan:
        is_chosen = directory != DEFAULT_DIRECTORY
        start = "" if is_chosen else launch_directory() or ""
        return cls(_absolute(os.path.join(start, directory)), is_chosen, options)

    def absorb(self, later: Plan) -> None:
        self.directory = choose_directory([later, self])
        self.directory_is_chosen |= later.directory_is_chosen
        self.options = merge_options([later, self])
        names = {item.name for item in later.additions if isinstance(item, ModelAddition)}
        kept = [
            item
            for item in self.additions
            if not (isinstance(item, ModelAddition) and item.name in names)
        ]
        self.additions = [*kept, *later.additions]


def _absolute(directory: str | os.PathLike[str]) -> Path:
    path = Path(os.path.expanduser(directory))
    try:
        return Path(os.path.abspath(path))
    except OSError:  # The working directory was deleted.
        return Path(tempfile.gettempdir(), path)


def choose_directory(plans: Sequence[Plan]) -> Path:
    """Here and below, `plans` go from the innermost to the outermost."""
    return next((plan for plan in plans if plan.directory_is_chosen), plans[-1]).directory


def merge_options(plans: Sequence[Plan]) -> Options:
    """The innermost value that is not the default wins; what to redact or silence adds up."""
    merged: dict[str, Any] = {}
    for option in fields(Options):
        values = (getattr(plan.options, option.name) for plan in plans)
        merged[option.name] = next((v for v in values if v != option.default), option.default)
    for name in ("redact", "silence"):
        items = (item for plan in plans for item in getattr(plan.options, name))
        merged[name] = tuple(dict.fromkeys(items))
    return Options(**merged)


def fill_scene(scene: Scene, plans: Sequence[Plan]) -> None:
    for plan in plans:
        for addition in plan.additions:
            if isinstance(addition, ModelAddition):
                _add_model(scene, addition)
    for plan in reversed(plans):
        scene.command = plan.command or scene.command
        scene.outer_command = plan.outer_command or scene.outer_command
        scene.context.update(plan.context)
        scene.additions += plan.additions
    if configs := scene.added(ConfigAddition):
        scene.config = configs[-1].config
    if datasets := scene.added(DatasetAddition):
        scene.dataset = datasets[-1].dataset
    optimizers = {id(item.optimizer): item.optimizer for item in scene.added(OptimizerAddition)}
    scene.optimizers = list(optimizers.values())


def _add_model(scene: Scene, addition: ModelAddition) -> None:
    name = next((name for name, known in scene.models.items() if known is addition.model), None)
    if name is None:
        name, number = addition.name, 1
        while name in scene.models:
            number += 1
            name = f"{addition.name}_{number}"
        scene.models[name] = addition.model
    if addition.inputs is not None:
        scene.example_inputs.setdefault(name, addition.inputs)
