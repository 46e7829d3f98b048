"""Not written yet."""

from .watching.check import Check


class DoubleActivation(Check):
    needs = "this check is not written yet"


CHECK = DoubleActivation
