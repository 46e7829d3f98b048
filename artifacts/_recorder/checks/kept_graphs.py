"""Not written yet."""

from .watching.check import Check


class KeptGraphs(Check):
    needs = "this check is not written yet"


CHECK = KeptGraphs
