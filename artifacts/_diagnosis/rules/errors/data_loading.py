"""An error inside a Dataset or collate function, and the sample that caused it."""

import re

from ...._records.findings import Finding
from ...._values.text import shorten
from ... import wording
from ...case import Case
from ...provenance.tape import Json
from ...wording import code
from ..rule import Rule

_MAX_VALUE = 70


def find(facts: Case) -> list[Finding]:
    if facts.says(r"DataLoader worker \(pid.*\) (is killed by signal|exited unexpectedly)"):
        return [_dead_worker(facts)]
    sample = facts.clues.get("sample")
    if not sample:
        return []
    worker = facts.says(r"in DataLoader worker process (\d+)")
    where = f" in worker {worker[1]}" if worker else ""
    last_line = (facts.message.strip().splitlines() or [""])[-1][:160]
    error = last_line if worker else f"{facts.failure['type']}: {last_line}"
    frames = sample["frames"][::-1]
    evidence = [
        *(_frame(facts, frame, innermost=frame is frames[0]) for frame in frames[:2]),
        f"The batch was to hold samples {wording.listed(sample['batch'], 8)}."
        if sample["batch"]
        else None,
    ]
    if sample["collating"]:
        return [_uneven(sample, where, error, evidence)]
    index = sample["index"]
    which = "a sample" if index is None else f"sample {index}"
    summary = f"Loading {which} of {code(sample['dataset'])} fails{where} with {code(error)}."
    hint = "Make the dataset handle such samples, or filter them out when it is built."
    if index is not None:
        hint = f"`dataset[{index}]` shows it without a DataLoader. {hint}"
    return [
        Finding(
            id="data-loading",
            severity="cause",
            module=None,
            summary=summary,
            evidence=list(filter(None, evidence)),
            hint=hint,
        )
    ]


def _frame(facts: Case, frame: Json, *, innermost: bool) -> str:
    """A line, with the variables that it uses first."""
    words = set(re.findall(r"[\w.]+", frame["site"]["code"]))
    words |= {word.partition(".")[0] for word in words}
    values = sorted(frame["locals"], key=lambda each: each["name"] not in words)
    shown = [f"{code(each['name'])} is {_value(each)}" for each in values[: 5 if innermost else 3]]
    start = "It is raised on" if innermost else "That is called from"
    return f"{start} {facts.quoted(frame['site'])}" + (
        f", where {wording.listed(shown, 5)}." if shown else "."
    )


def _value(summary: Json) -> str:
    if summary.get("shape") is not None:
        return f"{summary['dtype']}{wording.shape(summary['shape'])}"
    text: str = summary["text"]
    if len(text) > _MAX_VALUE and "length" in summary and summary["type"] not in ("str", "dict"):
        return f"a {summary['type']} of {summary['length']}"
    return code(shorten(text, _MAX_VALUE))


def _uneven(sample: Json, where: str, error: str, evidence: list[str | None]) -> Finding:
    odd = sample["odd_sample"]
    if odd is None:
        summary = f"Joining samples of {code(sample['dataset'])} into a batch fails{where}."
        hint = "Check what the collate function expects of each sample."
        return Finding(
            id="data-loading",
            severity="cause",
            module=None,
            summary=summary,
            evidence=list(filter(None, [f"The error is {code(error)}.", *evidence])),
            hint=hint,
        )
    which = "One sample" if odd["index"] is None else f"Sample {odd['index']}"
    field = f" in field {code(odd['field'])}" if odd["field"] else ""
    return Finding(
        id="data-loading",
        severity="cause",
        module=None,
        summary=f"{which} of {code(sample['dataset'])} has {odd['has']}{field} where others have "
        f"{odd['others']}, so the collate function{where} cannot stack them.",
        evidence=list(
            filter(
                None,
                [
                    f"The batch holds {odd['kinds']} different layouts."
                    if odd["kinds"] > 2
                    else None,
                    *evidence,
                ],
            )
        ),
        hint="Pad, crop or convert samples to one shape, in the dataset or in a `collate_fn`.",
    )


def _dead_worker(facts: Case) -> Finding:
    hint = "Run with `num_workers=0` under `artifacts run` to see where it dies."
    if facts.says(r"Bus error|shared memory"):
        hint = "Workers pass batches through shared memory: enlarge /dev/shm (`--shm-size`)."
    elif facts.says(r"Killed"):
        hint = "This is usually the OOM killer: use fewer workers, or hold less in the dataset."
    summary = "A DataLoader worker died without raising an error."
    return Finding(
        id="worker-died",
        severity="warning",
        module=None,
        summary=summary,
        evidence=list(filter(None, [facts.message.partition("\n")[0][:200]])),
        hint=hint,
    )


RULE = Rule(("data-loading", "worker-died"), "errors", find)
