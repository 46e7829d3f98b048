"""data/output.json"""

from __future__ import annotations

from dataclasses import dataclass

from .fields import SectionRecord


@dataclass
class Output(SectionRecord):
    section = "output"

    truncated: bool = False
