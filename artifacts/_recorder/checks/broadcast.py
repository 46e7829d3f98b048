"""Not written yet."""

from .watching.check import Check


class Broadcast(Check):
    needs = "this check is not written yet"


CHECK = Broadcast
