"""Runs a bundle's command again under the supervisor, and judges how that went."""

from __future__ import annotations

import os
import re
import shutil
import signal
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .._export.plan import Plan
from .._host.scratch import ScratchFolder
from .._launcher.command import Launch
from .._launcher.starting import run_script
from .._process.rerun_watch import (
    FOLDER_VARIABLE,
    Progress,
    Request,
    bundles_folder,
    redirected_output,
)
from .._records.failure import Failure, StepSource
from .._records.start import Start
from .._scene.scene import Options
from .._storage.bundle_data import BundleData
from .._storage.numbering import claim_folder, numbered_bundles
from .._storage.reader import BundleReader
from ..errors import ArtifactsError
from .command import Command
from .ending import NON_FINITE, Ending

# A shorter value turns up in innocent text.
_SHORTEST_SECRET = 4
# These count their steps afresh for each test, which the rerun cannot follow.
_MANY_RUNS = ("pytest",)


def _came_before_torch(
    ending: Ending, step_source: StepSource | None, context: Collection[str]
) -> bool:
    """Such an error has no step, yet a fixed script need not train to its end to be past it."""
    is_raised = ending.kind in ("exception", "exit")
    return is_raised and step_source is None and not any(name in context for name in _MANY_RUNS)


def _hang_seconds(failure: Failure | None) -> float | None:
    if failure is None or failure.kind != "hang":
        return None
    if failure.hang_seconds is not None:
        return failure.hang_seconds
    # Bundles from before that field have the time in their message only.
    seconds = re.search(r"for (\d+(?:\.\d+)?(?:e[-+]\d+)?) s", failure.message)
    return float(seconds[1]) if seconds else None


class Recorded:
    """What the bundle says about the run to repeat."""

    def __init__(self, bundle: BundleData) -> None:
        self.start = bundle.start or Start()
        self.ending = Ending.of(bundle)
        self.is_of_a_rank = bundle.reader.manifest["run"] is not None
        self.hang_timeout = _hang_seconds(bundle.failure)
        context = bundle.metrics.context if bundle.metrics else {}
        # A count read from an optimizer's state is not the one that the recorder makes.
        source = bundle.failure.step_source if bundle.failure else "recorder"
        is_comparable = source == "recorder" and not any(name in context for name in _MANY_RUNS)
        # Without a start, there is no telling from where the recorder counted.
        is_comparable &= bool(self.start.points)
        self.step = self.ending.step if self.ending and is_comparable else None
        if self.ending and self.start.points and _came_before_torch(self.ending, source, context):
            self.step = 0

    @property
    def block(self) -> int | None:
        return self.start.last_point.block

    @property
    def hash_seed(self) -> str | None:
        seed = self.start.hash_seed or ""
        return seed if re.fullmatch(r"[0-9]{1,10}", seed) and int(seed) < 2**32 else None


@dataclass
class Result:
    status: int
    progress: Progress
    # Oldest first. A script may export an error, and go on.
    endings: list[Ending]
    kept: list[Path]


@dataclass(frozen=True)
class Verdict:
    text: str
    is_fine: bool = False
    is_interrupted: bool = False


def rerun(
    recorded: Recorded,
    command: Command,
    *,
    secrets: list[str],
    hang_timeout: float | None,
    stop_when_past: bool,
    output: Path | None,
) -> Result:
    patterns = tuple(re.escape(secret) for secret in secrets if len(secret) >= _SHORTEST_SECRET)
    options = Options(graphs=bool(output), replay=bool(output), redact=patterns)
    with _scratch_folder() as scratch:
        Request(recorded.start, recorded.step, stop_when_past).write(scratch)
        plan = Plan.create(redirected_output() or scratch, options)
        plan.command, folder = command.with_secrets(secrets), command.folder
        try:
            os.chdir(folder)
        except OSError as error:
            raise ArtifactsError(f"cannot run in {folder}: {error.strerror}") from None
        os.environ["PWD"] = str(folder)
        if command.import_paths:
            searched = filter(None, [*command.import_paths, os.environ.get("PYTHONPATH")])
            os.environ["PYTHONPATH"] = os.pathsep.join(searched)
        # Else a child's bundle would take the place of the parent's, which is to be compared.
        launch = Launch(watches_children=recorded.is_of_a_rank)
        status = run_script(plan, hang_timeout, launch, hash_seed=recorded.hash_seed, is_rerun=True)
        progress = Progress.read(scratch)
        directory = bundles_folder(scratch)
        paths = numbered_bundles(directory) if directory.is_dir() else []
        endings = {path: Ending.of(BundleData(BundleReader.open(path))) for path in paths}
        failed = {
            path: ending
            for path, ending in endings.items()
            if ending is not None and not _comes_of_stopping(path, ending, progress)
        }
        kept = [_keep(path, output) for path in failed] if output else []
    return Result(status, progress, list(failed.values()), kept)


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    with ScratchFolder("rerun") as folder:
        os.environ[FOLDER_VARIABLE] = str(folder)
        try:
            yield folder
        finally:
            del os.environ[FOLDER_VARIABLE]


def _comes_of_stopping(bundle: Path, ending: Ending, progress: Progress) -> bool:
    """What the script's clean-up raises when it is cut short is not the script's failure."""
    is_later = progress.was_stopped and bundle.name not in progress.bundles_before_stop
    return is_later and ending.kind != NON_FINITE


def _keep(bundle: Path, output: Path) -> Path:
    try:
        return Path(shutil.copytree(bundle, claim_folder(output), dirs_exist_ok=True))
    except OSError as error:
        raise ArtifactsError(f"cannot write to {output}: {error.strerror or error}") from None


def judge(recorded: Recorded, result: Result) -> Verdict:
    before, progress = recorded.ending, result.progress
    has_died = result.status != 0 and not progress.was_stopped
    endings = result.endings
    if not has_died:
        endings = [ending for ending in endings if not _was_survived(ending, recorded, progress)]
    was_interrupted = result.status == -signal.SIGINT or (
        has_died and any(ending.type == "KeyboardInterrupt" for ending in endings[-1:])
    )
    if was_interrupted and not progress.is_past:
        return Verdict("Interrupted: the rerun was stopped before it could tell.", False, True)
    if was_interrupted:
        endings, has_died = (
            [ending for ending in endings if ending.type != "KeyboardInterrupt"],
            False,
        )
    if before is not None and (alike := [ending for ending in endings if before.is_like(ending)]):
        now = next((ending for ending in alike if ending.step == before.step), alike[-1])
        moved = "" if str(now) == str(before) else f"\nBefore: {before}"
        when = "" if recorded.step in (None, now.step or 0) else ", at another step"
        return Verdict(f"Failed alike{when}: {now}{moved}")
    if endings or has_died:
        what = str(endings[-1]) if endings else _status_text(result.status)
        if before is None:
            return Verdict(f"Failed: {what}\nBefore: no failure")
        past = f", after it got past step {recorded.step}" if progress.is_past else ""
        return Verdict(f"Failed differently{past}: {what}\nBefore: {before}")
    return Verdict(_success_text(recorded, progress, was_interrupted), is_fine=True)


def _was_survived(ending: Ending, recorded: Recorded, progress: Progress) -> bool:
    """An error that the script caught on its way to the step, as the failed run may have too."""
    if ending.kind == NON_FINITE or recorded.step is None:
        return False
    is_earlier = (ending.block or 0, ending.step or 0) < (recorded.block or 0, recorded.step)
    return is_earlier and progress.is_past


def _status_text(status: int) -> str:
    if status > 0:
        return f"the script ended with status {status}"
    return f"the script ended with signal {-status} ({signal.strsignal(-status)})"


def _success_text(recorded: Recorded, progress: Progress, was_interrupted: bool) -> str:
    before, step = recorded.ending, recorded.step
    if before is None:
        return "Ran to its end without a failure, as before."
    if progress.was_stopped:
        how = f"stopped after {progress.steps} steps; --to-end lets it finish"
    elif was_interrupted:
        how = "then it was interrupted"
    else:
        how = "the script ran to its end"
    if before.step is None:
        step = None
    if step is not None and (progress.is_past or progress.steps == step):
        return f"Got past step {step}: {how}.\nBefore: {before}"
    if step is not None and progress.steps is not None:
        how += f", but after only {progress.steps} steps"
    return f"Got past the failure: {how}.\nBefore: {before}"
