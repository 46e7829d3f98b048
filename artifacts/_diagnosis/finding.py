"""What a rule concludes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from .._values.text import shorten

MAX_CHARACTERS = 1190
_MAX_SUMMARY, _MAX_HINT = 420, 300


@dataclass(frozen=True)
class Finding:
    id: str
    module: str | None
    summary: str
    # Weightiest first: the end is cut if the finding grows too long. Empty entries are skipped.
    evidence: Iterable[str | None]
    hint: str
    severity: str = "cause"

    def to_dict(self) -> dict[str, Any]:
        summary, hint = shorten(self.summary, _MAX_SUMMARY), shorten(self.hint, _MAX_HINT)
        room = MAX_CHARACTERS - len(summary) - len(hint) - 1
        evidence = []
        for line in dict.fromkeys(each for each in self.evidence if each):
            if len(line) < room:
                evidence.append(line)
                room -= len(line) + 1
        return {
            "id": self.id,
            "severity": self.severity,
            # The root's path is empty.
            "module": self.module or None,
            "summary": summary,
            "evidence": evidence,
            "hint": hint,
        }


def severity(is_cause: bool) -> str:
    return "cause" if is_cause else "warning"
