"""Not written yet."""

from .watching.check import Check


class Schedule(Check):
    needs = "this check is not written yet"


CHECK = Schedule
