"""BatchNorm in training mode on a single row."""

from ...._records.findings import Finding
from ... import wording
from ...case import Case
from ...provenance.data import short_last_batch, size_changes
from ..rule import Rule


def find(facts: Case) -> list[Finding]:
    stated = facts.says(r"more than 1 (?:value per channel|spatial element).*Size\((\[.*?\])\)")
    if stated is None:
        return []
    who = facts.culprit_name(None)
    loader = short_last_batch(facts, rows=1)
    last_pass = facts.steps.get("last_pass") or {}
    if "spatial" in stated[0]:
        hint = "Use larger inputs, or less downsampling before this layer."
    elif last_pass.get("grad_enabled") is False:
        hint = "Gradients are off, so this looks like evaluation: call `model.eval()` first."
    elif loader:
        hint = "Pass `drop_last=True` to the DataLoader, or choose a batch size that leaves no 1."
    else:
        hint = (
            "Skip batches of one row in training (`drop_last=True`), call `model.eval()` to "
            "predict, or use GroupNorm or LayerNorm."
        )
    evidence = [
        loader,
        *map(str, size_changes(facts)[:1]),
        f"It is called on {facts.quoted(facts.failure_site)}." if facts.failure_site else None,
    ]
    summary = wording.sentence(
        f"{who} is in training mode and got an input of shape {stated[1]}: one value per "
        "channel has no variance to normalise by"
    )
    return [
        Finding(
            id="batchnorm-single-row",
            severity="cause",
            module=facts.failing_module,
            summary=summary,
            evidence=list(filter(None, evidence)),
            hint=hint,
        )
    ]


RULE = Rule(("batchnorm-single-row",), "errors", find)
