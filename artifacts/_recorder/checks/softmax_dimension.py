"""Not written yet."""

from .watching.check import Check


class SoftmaxDimension(Check):
    needs = "this check is not written yet"


CHECK = SoftmaxDimension
