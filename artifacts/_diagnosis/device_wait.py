"""A hung run that stands at a call which waits for a device."""

from .._records.device_waits import waiting_call
from .._records.failure import Frame
from .._records.findings import Finding
from .._values.text import code
from .case import Case
from .wording import sentence

_COMPARE = "Every rank must make the same collective calls; `artifacts show` compares the ranks."
_BLOCKING = "With `CUDA_LAUNCH_BLOCKING=1`, the stack stops at the kernel that does not end."


def waiting_for_device(case: Case, frames: list[Frame]) -> list[Finding]:
    call = waiting_call(frames)
    has_nccl = case.rank is not None and case.rank.uses_nccl
    # From outside the process, only its source tells whether it used a GPU.
    if call is None or not (has_nccl or any("cuda" in text for text in case.source.values())):
        return []
    line = f"line {case.failure.line}" if case.failure and case.failure.line else "the script"
    held_up_by = "an earlier collective" if has_nccl else "an earlier kernel or collective"
    summary = sentence(
        f"{line} stands at {code(call)}, which on a GPU waits for all the work queued before it, "
        f"so {held_up_by} may be what is stuck"
    )
    hint = _COMPARE if has_nccl else _BLOCKING
    return [Finding(id="hang", severity="warning", summary=summary, hint=hint)]
