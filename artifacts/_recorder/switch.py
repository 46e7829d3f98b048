"""What the wrappers in torch look at. Compiled modules keep a wrapper after it is removed."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .observer import Observer


class _Switch:
    def __init__(self) -> None:
        self.turn_to(None)

    def turn_to(self, observer: "Observer | None") -> None:
        self.observer = observer
        # True while a recorded call runs, or while recording is off: wrappers just pass through.
        self.busy = observer is None
        # Set by a compiled optimizer step. A flag, since Dynamo would recompile for each count.
        self.stepped = False


switch = _Switch()
