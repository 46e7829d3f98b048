"""A run that was killed or hung, and so raised nothing."""

from ..._records.failure import Failure, Frame
from ..._records.findings import Finding
from ..._records.steps import MemorySample
from ..._values.text import code
from ..case import Case
from ..device_wait import waiting_for_device
from ..wording import sentence, size
from .rule import Rule

# (part of a waiting frame's file, what it waits for, what to do)
_WAITS = (
    (
        "torch/utils/data/",
        "the DataLoader",
        "Try `num_workers=0`. Workers hang on locks and connections inherited across `fork`.",
    ),
    (
        "torch/distributed/",
        "the other ranks",
        "Every rank must make the same collective calls; compare the ranks' stacks.",
    ),
)


def find(case: Case) -> list[Finding]:
    failure = case.failure
    if failure is not None and failure.out_of_memory:
        return [_killed_for_memory(failure, case.steps.memory)]
    if failure is not None and failure.kind == "hang" and failure.stacks:
        # faulthandler lists the main thread last.
        frames = failure.stacks[-1].frames
        return _waiting(failure, frames) or waiting_for_device(case, frames)
    return []


def _killed_for_memory(failure: Failure, samples: list[MemorySample]) -> Finding:
    evidence = [failure.note or ""]
    hint = "Use a smaller batch or fewer DataLoader workers, or ask for more memory."
    first, last = (samples[0], samples[-1]) if samples else (MemorySample(), MemorySample())
    if first.rss is not None and last.rss is not None and (last.step or 0) > (first.step or 0):
        evidence.append(
            f"Its memory went from {size(first.rss)} at step {first.step} to "
            f"{size(last.rss)} at step {last.step}."
        )
        hint += " If it grows at every step, look for a list that keeps tensors with their graphs."
    summary = "The process was killed with SIGKILL, and the signs point to the OOM killer."
    return Finding(
        id="out-of-memory", severity="cause", summary=summary, evidence=evidence, hint=hint
    )


def _waiting(failure: Failure, frames: list[Frame]) -> list[Finding]:
    """Only what lies below the user's innermost line says what that line waits for."""
    below: list[Frame] = []
    for frame in frames:
        below = [] if frame.user else [*below, frame]
    line = f"line {failure.line}" if failure.line else "the script"
    for marker, awaited, hint in _WAITS:
        for frame in below:
            if marker in frame.file:
                summary = sentence(f"{line} is waiting for {awaited}, in {code(frame.function)}")
                return [Finding(id="hang", severity="warning", summary=summary, hint=hint)]
    return []


RULE = Rule(ids=("out-of-memory", "hang"), group="errors", find=find)
