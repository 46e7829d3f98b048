"""Not written yet."""

from .watching.check import Check


class PartialLoad(Check):
    needs = "this check is not written yet"


CHECK = PartialLoad
