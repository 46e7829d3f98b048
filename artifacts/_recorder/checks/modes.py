"""Not written yet."""

from .watching.check import Check


class Modes(Check):
    needs = "this check is not written yet"


CHECK = Modes
