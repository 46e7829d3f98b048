"""Not written yet."""

from .watching.check import Check


class RepeatedBatches(Check):
    needs = "this check is not written yet"


CHECK = RepeatedBatches
