"""Whether a weight has been trained, as far as its count of writes can tell."""

from torch import Tensor, nn

from .._torch.internals import version_of
from .scene import Scene

# Initialising a weight, and loading it, writes it a few times too.
_WRITES_BEFORE_TRAINING = 4


def was_updated(weight: Tensor, scene: Scene) -> bool:
    """Writes through `.data` are not counted, so False proves nothing by itself."""
    writes = 0 if nn.parameter.is_lazy(weight) else version_of(weight) or 0
    steps = 0 if scene.recorder is None else scene.recorder.step
    return writes > min(_WRITES_BEFORE_TRAINING, max(steps - 1, 2))
