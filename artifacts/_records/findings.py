"""data/findings.json"""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Finding:
    id: str = ""
    severity: str = "warning"
    module: str | None = None
    summary: str = ""
    evidence: list[str] = field(default_factory=list)
    hint: str = ""
