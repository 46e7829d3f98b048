"""A weight that an optimizer updated between the forward that saved it and the backward.

The update ends the recorded step, so no one tape holds all three. The forward is on the tape of
the step before, and the script overwrites the weight itself.
"""

import re
from typing import NamedTuple

from .._playback.playback import Playback
from .._playback.tape import Tape, Value
from .._recorder.held import Held
from .._scene.scene import Scene
from .._torch import autograd_graph, internals, trees
from .outcomes import message_of

_VERSIONS = re.compile(r"inplace operation: .* is at version (\d+); expected version (\d+)")


class EarlyUpdate(NamedTuple):
    weight: Value
    # How often it had been written when forward saved it, and when backward wanted it.
    saved_version: int
    version: int


def find(tape: Tape, scene: Scene) -> EarlyUpdate | None:
    observer = scene.observer
    match = None if scene.exception is None else _VERSIONS.search(message_of(scene.exception))
    if observer is None or match is None:
        return None
    arguments = [(event.args, event.kwargs) for event in observer.current.events]
    live = [held.source() for held in trees.flatten(arguments, Held) if held.graph is not None]
    stale = autograd_graph.first_stale_save(tensor for tensor in live if tensor is not None)
    if stale is None or stale.tensor is None:
        return None
    storage = internals.storage_key(stale.tensor)
    for value in tape.values:
        weight = value.tensor if value.role == "parameter" else None
        if weight is not None and internals.storage_key(weight) == storage:
            return EarlyUpdate(value, int(match[2]), int(match[1]))
    return None


def step_before(last: Playback, scene: Scene) -> Playback | None:
    observer = scene.observer
    if scene.exception is None or not _VERSIONS.search(message_of(scene.exception)):
        return None
    if observer is None or observer.previous is None or not observer.previous.module_calls:
        return None
    return Playback(observer.previous, last.names, last.variables)
