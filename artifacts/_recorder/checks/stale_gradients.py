"""Not written yet."""

from .watching.check import Check


class StaleGradients(Check):
    needs = "this check is not written yet"


CHECK = StaleGradients
