"""A child process that died without raising, and whose parent then did."""

import re
import signal
from typing import NamedTuple

from ...._records.findings import Finding
from ...._records.walks import linked_errors
from ...._values.signals import MEANINGS
from ...case import Case
from ...raised import error_says
from ..rule import Rule, cause_if


class _Child(NamedTuple):
    # What its parent raises.
    pattern: str
    name: str
    how_to_see_it: str


_CHILDREN = (
    _Child(
        r"DataLoader worker \(pid.*\) (is killed by signal|exited unexpectedly)",
        "A DataLoader worker",
        "Run with `num_workers=0` under `artifacts run` to see where it dies.",
    ),
    _Child(
        r"^process \d+ terminated with (signal|exit code)",
        "A process that `torch.multiprocessing` started",
        "Set `PYTHONFAULTHANDLER=1` to have it print its stack as it dies.",
    ),
    _Child(
        r"process (in the process pool was )?terminated abruptly",
        "A worker of the process pool",
        "Call its function without the pool, under `artifacts run`, to see where it dies.",
    ),
)
# What torch's workers print as they die. Their parent may notice only that they are gone.
_LAST_WORDS = {
    "Unexpected segmentation fault encountered in worker": "SIGSEGV",
    "Unexpected bus error encountered in worker": "SIGBUS",
    "Unexpected floating-point exception encountered in worker": "SIGFPE",
}
_HINTS = {
    "SIGBUS": "Processes pass tensors through shared memory: enlarge /dev/shm (`--shm-size`).",
    "SIGKILL": "This is usually the OOM killer: use fewer workers, or hold less in each.",
}


def find(case: Case) -> list[Finding]:
    child = next((child for child in _CHILDREN if error_says(case, child.pattern)), None)
    if child is None or not case.errors:
        return []
    messages = [error.message for _, error in linked_errors(case.errors[0])]
    name, witness = _signal(messages, case.output_tail)
    if name is None:
        summary = f"{child.name} died without raising an error."
    else:
        summary = f"{child.name} was killed by {name}. {MEANINGS.get(name, '')}".strip()
    return [
        Finding(
            id="worker-died",
            severity=cause_if(name is not None),
            summary=summary,
            evidence=[
                witness,
                "The traceback shows where the parent noticed, and not where the child died.",
            ],
            hint=_HINTS.get(name or "", child.how_to_see_it),
        )
    ]


def _signal(messages: list[str], output: str) -> tuple[str | None, str]:
    """Its name and, if the error's own message does not give it, what does."""
    for depth, message in enumerate(messages):
        if told := re.search(r"(?:killed by|terminated with) signal:? ([\w /-]+)", message):
            for number in signal.Signals:
                description = (signal.strsignal(number) or "").partition(":")[0]
                if told[1].strip() in (number.name, description):
                    return number.name, f"An earlier error says: {told[0]}." if depth else ""
    for words, name in _LAST_WORDS.items():
        if words in output:
            return name, f"The output has: {words}."
    return None, ""


RULE = Rule(ids=("worker-died",), group="errors", find=find)
