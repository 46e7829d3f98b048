"""What the checks found while the run was alive."""

from ...._records.checks import CHECKS
from ...._records.findings import Finding
from ...case import Case
from ..rule import Rule


def find(case: Case) -> list[Finding]:
    return case.checks.findings


RULE = Rule(ids=sum(CHECKS.values(), ()), group="silent", find=find)
