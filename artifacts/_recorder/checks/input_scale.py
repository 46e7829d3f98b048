"""Not written yet."""

from .watching.check import Check


class InputScale(Check):
    needs = "this check is not written yet"


CHECK = InputScale
