"""What a rule's module gives the engine, as its `RULE`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from ..._records.findings import Finding, Severity
from ..case import Case

# In the order in which their findings rank.
#   errors, numerics: rival explanations, of which only the first in the table to answer is heard.
#   silent: separate mistakes, so every rule is heard.
#   ranks: rivals too. A cause on another rank displaces the causes found on this one.
Group = Literal["errors", "numerics", "silent", "ranks"]

# Returns nothing if it cannot tell. The engine drops empty and repeated lines of evidence.
Find = Callable[[Case], list[Finding]]


@dataclass(frozen=True)
class Rule:
    # Every id that its findings may have.
    ids: tuple[str, ...]
    group: Group
    find: Find


def cause_if(explains_the_failure: bool) -> Severity:
    return "cause" if explains_the_failure else "warning"
