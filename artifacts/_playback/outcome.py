"""How a playback's end compares with the user's error."""

import re

from .._host.tracebacks import error_chain
from .tape import Tape

# These wrap or postpone the error that the same step raises when run eagerly on the CPU.
_INDIRECT = re.compile(
    r"device-side assert|in the TorchScript interpreter|torch\._(dynamo|inductor)"
)


def outcome(tape: Tape, original: BaseException | None) -> str:
    """How the re-run's end compares with the user's error."""
    if tape.out_of_time:
        return "out-of-time"
    if tape.error is None:
        return "no-error"
    errors = list(error_chain(original))
    if any(_signature(each) == _signature(tape.error) for each in errors):
        return "same-error"
    if any(_INDIRECT.search(f"{type(each).__module__} {each.args[:1]}") for each in errors):
        return "underlying-error"
    return "other-error"


def _signature(error: BaseException) -> tuple[type, str]:
    text = next((each for each in error.args if type(each) is str), "")
    return type(error), re.sub(r"-?\d+", "N", text.partition("\n")[0][:200])
