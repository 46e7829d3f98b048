"""Not written yet."""

from .watching.check import Check


class Clipping(Check):
    needs = "this check is not written yet"


CHECK = Clipping
