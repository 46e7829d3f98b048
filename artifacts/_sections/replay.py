"""The replay section: writes the scripts, checks them in a fresh process, records the verdict."""

import sys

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
    turned_non_finite = scene.observer is not None and scene.observer.health.bad is not None
    has_failed = scene.exception is not None or turned_non_finite
    if scene.options.replay and has_failed and sys.modules.get("torch"):
        checker.prefetch()


def build(scene: Scene, writer: BundleWriter, fresh_process: checker.Checker) -> Replay:
    from .._replay.builder import ReplayBuilder

    return ReplayBuilder(scene, writer, fresh_process).build()


def require_a_failed_step(scene: Scene, writer: BundleWriter) -> None:
    if scene.exception is None and (scene.playbacks is None or scene.playbacks.birth is None):
        raise Unavailable("nothing failed")
    if scene.playbacks is None and not is_from_dynamo(scene.exception):
        reason = BundleReader.open(writer.path).reason_of(Tapes.section)
        raise Unavailable(reason or "the step did not run again")
