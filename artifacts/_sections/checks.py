"""What `--check` found, and which of its checks could run."""

from .._containment import Unavailable
from .._records.checks import CHECKS, CheckOutcome, Checks, by_harm
from .._records.findings import Finding
from .._scene.scene import Captured, Scene


def capture(scene: Scene) -> Captured:
    checking = None if scene.recorder is None else scene.recorder.checking
    if checking is not None:
        return Captured(checking.record(scene.options.silence, concludes=scene.exception is None))
    if scene.options.check:
        raise Unavailable("checks run under `artifacts run`, `with` and `install()`")
    return _unchecked(scene)


def of_dead_script(scene: Scene, found: list[Finding]) -> Captured:
    """The supervisor has heard of each finding, and of nothing else."""
    if not (scene.options.check or found):
        return _unchecked(scene)
    outcomes = [
        CheckOutcome(name, "found")
        if any(finding.id in ids for finding in found)
        else CheckOutcome(name, reason="it had found nothing when the script died")
        for name, ids in CHECKS.items()
    ]
    return Captured(Checks(outcomes, by_harm(found), sorted(scene.options.silence)))


def _unchecked(scene: Scene) -> Captured:
    if not scene.options.silence:
        raise Unavailable("the run had no `--check`")
    return Captured(Checks(silenced=sorted(scene.options.silence)))
