"""What the wrappers in torch look at. Compiled modules keep a wrapper after it is removed."""

from .listener import Listener


class _Switch:
    def __init__(self) -> None:
        self.turn_to(None)

    def turn_to(self, listener: Listener | None) -> None:
        self.listener = listener
        # True while a recorded call runs, or while recording is off: wrappers just pass through.
        self.busy = listener is None
        # Set by a compiled optimizer step. A flag, since Dynamo would recompile for each count.
        self.stepped = False


switch = _Switch()
