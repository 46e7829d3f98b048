"""The replay section: writes the scripts, checks them in a fresh process, records the verdict."""

from .._containment import Unavailable
from .._records.replay import Replay
from .._records.tape import Tapes
from .._replay import checker
from .._replay.outcomes import is_from_dynamo
from .._scene.scene import Scene
from .._storage.reader import BundleReader
from .._storage.writer import BundleWriter


def prefetch(scene: Scene) -> None:
    """For the start of an export: the check's `import torch` is most of its time."""
    if scene.options.replay and has_failed(scene) and scene.work_to_play_back:
        checker.prefetch()


def has_failed(scene: Scene) -> bool:
    turned_non_finite = scene.observer is not None and scene.observer.health.bad is not None
    return scene.exception is not None or turned_non_finite


def build(scene: Scene, writer: BundleWriter, fresh_process: checker.Checker) -> Replay:
    from .._replay.builder import ReplayBuilder

    return ReplayBuilder(scene, writer, fresh_process).build()


def require_a_failed_step(scene: Scene, writer: BundleWriter) -> None:
    has_no_birth = scene.playbacks is not None and scene.playbacks.birth is None
    if not has_failed(scene) or (scene.exception is None and has_no_birth):
        raise Unavailable("nothing failed")
    if scene.playbacks is None and not is_from_dynamo(scene.exception):
        reason = BundleReader.open(writer.path).reason_of(Tapes.section)
        raise Unavailable(reason or "the step did not run again")
