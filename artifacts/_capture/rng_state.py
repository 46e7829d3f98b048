"""The state of the random generators at the time of the export."""

from .. import _generators, _seeding
from .scene import Captured, Scene


def capture(scene: Scene) -> Captured:
    state = _generators.started_state()
    return Captured({"state": _generators.to_json(state), "seed": _seeding.seed_in_force()})
