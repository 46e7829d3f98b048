"""Writes candidates for minimal.py: the failing op and little else, on made-up data."""

from collections.abc import Iterator
from contextlib import suppress

from .._containment import Unavailable
from .._scene.scene import Scene
from . import scripts
from .excerpts import Excerpt, short_excerpts
from .goals import Goal
from .statements import Statements, Style
from .synthetic import FILLINGS, PLAIN, made_up, rounded
from .variables import Variables, outside_name

MAX_LINES = 60
_SUMMARY = "The failure on made-up data. Needs torch alone."


def candidates(goal: Goal, scene: Scene, wrapper: str | None) -> Iterator[str]:
    """The simplest first. Only running one can tell whether it fails."""
    seen = set()
    for excerpt in short_excerpts(goal):
        for filling in FILLINGS:
            with suppress(Unavailable):
                source = _written(excerpt, scene, wrapper, filling)
                if source not in seen and len(source.splitlines()) <= MAX_LINES:
                    seen.add(source)
                    yield source


def _written(excerpt: Excerpt, scene: Scene, wrapper: str | None, filling: str) -> str:
    variables = Variables(scene.redactor)
    setup = []
    for value in excerpt.inputs:
        name = variables.name(value, outside_name(value))
        first, source = made_up(name, value, filling)
        source = scripts.as_in_the_run(source, value, value, excerpt)
        setup += first if source == name else [*first, f"{name} = {source}"]
    birth = excerpt.goal.birth
    gradient = 1.0 if birth is None or filling == PLAIN else max(rounded(birth.magnitude), 1.0)
    body = Statements(excerpt, scene, variables, Style(wrapper, gradient=gradient)).lines()
    return scripts.assemble(excerpt, _SUMMARY, ["import torch"], setup, body)
