"""Not written yet."""

from .watching.check import Check


class IgnoredLabels(Check):
    needs = "this check is not written yet"


CHECK = IgnoredLabels
