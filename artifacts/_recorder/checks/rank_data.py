"""Not written yet."""

from .watching.check import Check


class RankData(Check):
    needs = "this check is not written yet"


CHECK = RankData
