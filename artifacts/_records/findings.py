"""data/findings.json"""

from dataclasses import dataclass, field
from typing import Literal

Severity = Literal["cause", "warning"]


@dataclass(kw_only=True)
class Finding:
    id: str = ""
    severity: Severity = "warning"
    # The submodule that raised, or that made or holds the bad value.
    module: str | None = None
    summary: str = ""
    # Weightiest first, since the end is cut from a finding that grows too long.
    evidence: list[str] = field(default_factory=list)
    hint: str = ""
