"""What `--check` found, and which of its checks could run."""

from .._containment import Unavailable
from .._records.checks import Checks
from .._scene.scene import Captured, Scene


def capture(scene: Scene) -> Captured:
    checking = None if scene.recorder is None else scene.recorder.checking
    silenced = scene.options.silence
    if checking is not None:
        return Captured(checking.record(silenced, concludes=scene.exception is None))
    if scene.options.check:
        raise Unavailable("checks run under `artifacts run`, `with` and `install()`")
    if not silenced:
        raise Unavailable("the run had no `--check`")
    return Captured(Checks(silenced=sorted(silenced)))
