"""A generator that is set to one seed again and again, and the batches that follow each time."""

import zlib
from dataclasses import dataclass, field

import torch

from ...._host.sites import Site
from ...._torch.generators import ON_DEVICES
from .fingerprints import Fingerprint, bits_of
from .generators import global_generators, state_of
from .seeding_calls import Seeding

PASSES = 3
_MAX_SITES, _MAX_ROUNDS = 32, 8
# Where each seeding is followed by a single batch, this many rounds must agree.
_SHORT_ROUNDS = 4
_ENOUGH_BITS = 32


@dataclass
class Round:
    """From one seeding to the next by the same line."""

    seeding: Seeding
    # The state that the seeding replaced, which `fork_rng` would put back.
    replaced: int | None
    # The state after the last thing known not to make a training batch.
    baseline: int
    drew: bool = False
    is_put_back: bool = False
    # Whether an evaluation came before its first batch, and so may be all that it was seeded for.
    is_evaluated: bool = False
    batches: list[Fingerprint] = field(default_factory=list)


@dataclass
class Repeats:
    seeding: Seeding
    rounds: int
    batches: int


class Reseeding:
    def __init__(self) -> None:
        # None for a line whose seed varies.
        self._rounds: dict[object, list[Round] | None] = {}
        self._replaced: dict[str, int] = {}
        # Those that still want batches.
        self.open: dict[object, Round] = {}
        # Those that were open when the pass began. A loop that prefetches seeds again within it.
        self._feeding: dict[object, Round] = {}
        self._first_batches: list[Fingerprint] = []

    @property
    def wants_batches(self) -> bool:
        return bool(self.open) or len(self._first_batches) < PASSES

    def will_seed(self, site: Site | None, name: str) -> None:
        rounds = self._rounds.get((site, name), [])
        if rounds is not None and len(rounds) < _MAX_ROUNDS:
            self._replaced[name] = _state(global_generators()[name])

    def seeded(self, seeding: Seeding) -> None:
        key = seeding.site, seeding.name
        if key not in self._rounds and len(self._rounds) >= _MAX_SITES:
            return
        rounds = self._rounds.setdefault(key, [])
        self.open.pop(key, None)
        if rounds and rounds[-1].seeding.seed != seeding.seed:
            self._rounds[key] = None
        elif rounds is not None:
            if rounds and not rounds[-1].batches and rounds[-1] is not self._feeding.get(key):
                rounds.pop()
            if len(rounds) < _MAX_ROUNDS:
                replaced = self._replaced.get(seeding.name)
                rounds.append(Round(seeding, replaced, _state(seeding.generator)))
                self.open[key] = rounds[-1]

    def discount_draws(self, *, by_evaluation: bool) -> None:
        """What has been drawn so far went into an evaluation, or an unshuffled loader's seed."""
        for round_ in self.open.values():
            if not round_.batches:
                round_.baseline = _state(round_.seeding.generator)
                round_.is_evaluated |= by_evaluation

    def batch_is_made(self) -> None:
        self._feeding = dict(self.open)
        for round_ in self.open.values():
            if not round_.batches:
                state = _state(round_.seeding.generator)
                round_.drew = state != round_.baseline
                round_.is_put_back = state == round_.replaced

    def trained_on(self, batch: Fingerprint) -> Repeats | None:
        found = None
        if len(self._first_batches) < PASSES:
            self._first_batches.append(batch)
        feeding, self._feeding = self._feeding, {}
        for key, round_ in feeding.items():
            round_.batches.append(batch)
            if rounds := [one for one in self._rounds[key] or () if one.batches]:
                found = found or _repeats(rounds, self._first_batches)
            if len(round_.batches) == PASSES and self.open.get(key) is round_:
                del self.open[key]
        return found

    def start_anew(self) -> None:
        """Another fold or trial rightly begins from the same seed."""
        for key, rounds in self._rounds.items():
            if rounds:
                kept = 1 if rounds[-1].batches else 2  # The last may be a prefetched batch's.
                rounds[:] = rounds[-kept:] if key in self.open else []


def _state(generator: object) -> int:
    """`torch.manual_seed` also seeds the devices, on which a batch may be drawn."""
    kinds = ON_DEVICES.values() if generator is torch.default_generator else ()
    on_devices = (zlib.crc32(state.numpy()) for kind in kinds for state in kind.get())
    return hash((state_of(generator), *on_devices))


def _repeats(rounds: list[Round], first_batches: list[Fingerprint]) -> Repeats | None:
    last = rounds[-1]
    is_long = len(set(last.batches)) == PASSES
    alike = rounds[-2:] if is_long else rounds[-_SHORT_ROUNDS:]
    if len(alike) < (2 if is_long else _SHORT_ROUNDS):
        return None
    if sum(map(bits_of, last.batches)) < _ENOUGH_BITS:
        return None
    # Data in a fixed order were the same before any evaluation.
    if last.is_evaluated and not set(last.batches).isdisjoint(first_batches):
        return None
    # A generator that is seeded for each batch also comes back to where it was, but not at first.
    if all(round_.is_put_back for round_ in rounds):
        return None
    if all(round_.drew and round_.batches == last.batches for round_ in alike):
        return Repeats(last.seeding, len(alike), len(last.batches))
    return None
