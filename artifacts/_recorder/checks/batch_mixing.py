"""Not written yet."""

from .watching.check import Check


class BatchMixing(Check):
    needs = "this check is not written yet"


CHECK = BatchMixing
