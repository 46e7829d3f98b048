"""Not written yet."""

from .watching.check import Check


class DeadUnits(Check):
    needs = "this check is not written yet"


CHECK = DeadUnits
