"""When to look closely: at the first few of anything, and then ever more rarely."""

from dataclasses import dataclass

from torch import nn

from .weak_map import WeakMap

EARLY = 4
# A GAN's iteration has up to three backward passes.
_IN_A_ROW = 3
_RAREST = 4096
_CALLS_IN_A_STRETCH = 3
_MAX_NEW_STARTS = 8
# A pass that never comes to a backward, such as a sampling loop, must not stay slow.
_MAX_EVENTS_IN_A_PASS = 50_000
_MAX_LOOSE_FUNCTIONS = 5000


def is_sampled(number: int) -> bool:
    """True for 0 to 6, 8 to 10, 16 to 18, 32 to 34, and so on; at least once in 4,096."""
    first = number - number % EARLY
    is_round = first & (first - 1) == 0 or first % _RAREST == 0
    return number < EARLY or (is_round and number - first < _IN_A_ROW)


@dataclass
class _Stretches:
    """A model's calls in one mode. A stretch is those between two backward passes."""

    last_pass: int = -1
    number: int = -1
    calls: int = 0


class Sampling:
    def __init__(self) -> None:
        self.passes = 0
        self.pass_is_close = True
        self._first_pass = 0
        self._new_starts = 0
        self._events = self._loose_functions = 0
        self._stretches: WeakMap[nn.Module, dict[tuple[bool, bool], _Stretches]] = WeakMap()

    def is_close_call(self, module: nn.Module, grad_enabled: bool) -> bool:
        """For a call that the script made. All those that build one pass get the same answer."""
        is_training = bool(getattr(module, "training", True))
        if grad_enabled and self.pass_is_close:
            return True
        if grad_enabled and is_training:
            return False
        modes = self._stretches.setdefault(module, {})
        seen = modes.setdefault((grad_enabled, is_training), _Stretches())
        if seen.last_pass != self.passes:
            seen.last_pass, seen.number, seen.calls = self.passes, seen.number + 1, 0
        seen.calls += 1
        return seen.calls <= _CALLS_IN_A_STRETCH and is_sampled(seen.number)

    def count_event(self) -> None:
        self._events += 1
        if self._events > _MAX_EVENTS_IN_A_PASS:
            self.pass_is_close = False

    def count_loose_function(self) -> bool:
        """For one outside any module. Returns whether more of them are worth hearing."""
        self._loose_functions += 1
        return self._loose_functions % _MAX_LOOSE_FUNCTIONS != 0

    def end_pass(self) -> None:
        self.passes, self._events, self._loose_functions = self.passes + 1, 0, 0
        self.pass_is_close = is_sampled(self.passes - self._first_pass)

    def start_anew(self) -> None:
        """A new optimizer begins another stage of training, with early steps of its own."""
        if self._new_starts < _MAX_NEW_STARTS and self.passes > EARLY:
            self._new_starts += 1
            self._first_pass, self.pass_is_close = self.passes, True
