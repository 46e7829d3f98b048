"""The state of the random generators at the time of the export."""

from .._records.rng import Rng
from .._scene.scene import Captured, Scene
from .._torch import generators, seeding


def capture(scene: Scene) -> Captured:
    state = generators.started_state()
    return Captured(Rng(generators.to_json(state), seeding.seed_in_force()))
