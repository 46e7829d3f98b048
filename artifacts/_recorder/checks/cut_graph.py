"""Not written yet."""

from .watching.check import Check


class CutGraph(Check):
    needs = "this check is not written yet"


CHECK = CutGraph
