"""A run that was killed or hung, and so raised nothing."""

from ..._records.findings import Finding
from .. import wording
from ..case import Case
from ..provenance.tape import Json
from ..wording import code, size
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


def find(facts: Case) -> list[Finding]:
    failure = facts.failure
    if failure.get("out_of_memory"):
        return [_killed_for_memory(facts)]
    if failure.get("kind") == "hang" and failure["stacks"]:
        # faulthandler lists the main thread last.
        return _waiting(facts, failure["stacks"][-1]["frames"])
    return []


def _killed_for_memory(facts: Case) -> Finding:
    record = facts.steps.get("memory") or []
    growth = None
    hint = "Use a smaller batch or fewer DataLoader workers, or ask for more memory."
    if len(record) > 1 and (record[-1]["step"] or 0) > (record[0]["step"] or 0):
        first, last = record[0], record[-1]
        growth = (
            f"Its memory went from {size(first['rss'])} at step {first['step']} to "
            f"{size(last['rss'])} at step {last['step']}."
        )
        hint += " If it grows at every step, look for a list that keeps tensors with their graphs."
    summary = "The process was killed with SIGKILL, and the signs point to the OOM killer."
    return Finding(
        id="out-of-memory",
        severity="cause",
        module=None,
        summary=summary,
        evidence=list(filter(None, [facts.failure["note"], growth])),
        hint=hint,
    )


def _waiting(facts: Case, frames: list[Json]) -> list[Finding]:
    """Only what lies below the user's innermost line says what that line waits for."""
    below: list[Json] = []
    for frame in frames:
        below = [] if frame["user"] else [*below, frame]
    for marker, awaited, hint in _WAITS:
        for frame in (each for each in below if marker in each["file"]):
            line = f"line {facts.failure['line']}" if facts.failure["line"] else "the script"
            summary = wording.sentence(
                f"{line} is waiting for {awaited}, in {code(frame['function'])}"
            )
            return [
                Finding(
                    id="hang",
                    severity="warning",
                    module=None,
                    summary=summary,
                    evidence=[],
                    hint=hint,
                )
            ]
    return []


RULE = Rule(("out-of-memory", "hang"), "errors", find)
