"""What the wrappers in torch look at. Compiled modules keep a wrapper after it is removed."""

import threading

from .listener import CheckedCalls, Listener


class _Switch:
    def __init__(self) -> None:
        self.checks: CheckedCalls | None = None
        self.turn_to(None)

    def turn_to(self, listener: Listener | None) -> None:
        self.listener = listener
        # Set by a compiled optimizer step. A flag, since Dynamo would recompile for each count.
        self.stepped = False


class Nesting:
    """Where one thread stands."""

    __slots__ = ("depth", "is_paused", "lent")

    def __init__(self) -> None:
        # How many wrapped calls it is inside. Only the outermost is reported.
        self.depth = 0
        self.is_paused = False
        # Frames added to the recursion limit on its behalf.
        self.lent = 0


class _ThisThread(threading.local):
    def __init__(self) -> None:
        # One object, since each attribute of a `local` is slow to reach.
        self.nesting = Nesting()


switch = _Switch()
this_thread = _ThisThread()
