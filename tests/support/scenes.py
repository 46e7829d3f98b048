"""Scenes for calling one section in the test's own process."""

from pathlib import Path

from artifacts._scene.additions import Inputs
from artifacts._scene.scene import Options, Scene
from artifacts._values.redaction.redactor import Redactor

from . import TIME_BUDGET


def scene_of(model=None, *args, options=None, kwargs=None, **fields):
    """A scene whose root model, if any, is named "model" and is called with the arguments."""
    scene = Scene(options or Options(time_budget=TIME_BUDGET), Redactor(), Path.cwd(), **fields)
    if model is not None:
        scene.models = {"model": model, **scene.models}
    if args or kwargs:
        scene.example_inputs["model"] = Inputs(args, kwargs or {})
    return scene
