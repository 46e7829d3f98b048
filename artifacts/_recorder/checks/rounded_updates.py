"""Not written yet."""

from .watching.check import Check


class RoundedUpdates(Check):
    needs = "this check is not written yet"


CHECK = RoundedUpdates
