"""Where the step would wait for other ranks, runs only the widest failing call that would not."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

import torch

from .._containment import Unavailable
from .._recorder.held import Held
from .._recorder.passes import Event, Pass
from .._torch import trees
from .outcome import outcome
from .playback import Playback
from .playbacks import Playbacks

_NOTE = "the step communicates with other ranks, so only the failing {} ran again"


def play_back_one_call(
    error: BaseException | None,
    calls: Iterable[Pass],
    names: dict[int, str],
    variables: Mapping[int, str],
    deadline: float,
) -> Playbacks | None:
    """`calls` are those that the error passed through, outermost first, each as a pass."""
    for pass_ in calls:
        event = pass_.events[0]
        playback = Playback(pass_, names, variables, failed=event)
        playback.scope = "module" if event.kind == "module" else "op"
        playback.notes = [_NOTE.format(playback.scope)]
        for autocast in _autocast_states(event):
            event.autocast = autocast
            if (seconds := deadline - time.monotonic()) <= 0:
                return None
            with suppress(Unavailable):
                tape = playback.run(seconds)
                # Anything else may come of what is missing around the call.
                if outcome(tape, error) == "same-error":
                    # The call is too little to tell where a NaN began.
                    tape.origin = tape.reached = tape.reached_value = None
                    return Playbacks(tape, None, {tape: playback})
    return None


def _autocast_states(event: Event) -> Iterator[tuple[tuple[str, torch.dtype], ...]]:
    """Autocast has been left by now. An argument in half precision may be its trace."""
    yield ()
    given = trees.flatten((event.noted_args, event.noted_kwargs), Held)
    halves = [held for held in given if held.layout[1] in (torch.float16, torch.bfloat16)]
    for held in halves[:1]:
        yield ((held.device.type, held.layout[1]),)
