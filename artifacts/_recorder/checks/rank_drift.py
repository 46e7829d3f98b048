"""Not written yet."""

from .watching.check import Check


class RankDrift(Check):
    needs = "this check is not written yet"


CHECK = RankDrift
