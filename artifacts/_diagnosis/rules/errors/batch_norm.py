"""BatchNorm in training mode on a single row."""

from ...._records.findings import Finding
from ...case import Case
from ...provenance.data import loader_of_short_batch, size_changes
from ...raised import error_says
from ...wording import culprit, describe_last_batch, describe_size_change, failing_line, sentence
from ..rule import Rule

_ONE_VALUE = r"more than 1 (?:value per channel|spatial element).*Size\((\[.*?\])\)"


def find(case: Case) -> list[Finding]:
    stated = error_says(case, _ONE_VALUE)
    if stated is None:
        return []
    loader = loader_of_short_batch(case, rows=1)
    last_pass = case.steps.last_pass
    if "spatial" in stated[0]:
        hint = "Use larger inputs, or less downsampling before this layer."
    elif last_pass is not None and not last_pass.grad_enabled:
        hint = "Gradients are off, so this looks like evaluation: call `model.eval()` first."
    elif loader is not None:
        hint = "Pass `drop_last=True` to the DataLoader, or choose a batch size that leaves no 1."
    else:
        hint = (
            "Skip batches of one row in training (`drop_last=True`), call `model.eval()` to "
            "predict, or use GroupNorm or LayerNorm."
        )
    return [
        Finding(
            id="batchnorm-single-row",
            severity="cause",
            module=case.failing_module,
            summary=sentence(
                f"{culprit(case, None)} is in training mode and got an input of shape "
                f"{stated[1]}: one value per channel has no variance to normalise by"
            ),
            evidence=[
                describe_last_batch(loader),
                *map(describe_size_change, size_changes(case)[:1]),
                f"It is called on {failing_line(case)}." if case.failure_site else "",
            ],
            hint=hint,
        )
    ]


RULE = Rule(ids=("batchnorm-single-row",), group="errors", find=find)
