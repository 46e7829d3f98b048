"""One iteration over a DataLoader, and the ways in which its batches may be repeats."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch.utils.data import (
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from ...._host.sites import Site
from ...._values import peek
from ...._values.text import plural
from ...loaders import batching
from ..watching.wording import line
from .fingerprints import Fingerprint, bits_of
from .worker_draws import WorkerDraws

COMPARED = 3
_RESTARTS = 8
_ENOUGH_BITS = 32
_SHUFFLING = (RandomSampler, SubsetRandomSampler, WeightedRandomSampler)
_PER_SAMPLE = (
    "Draw from torch's generator, which the DataLoader seeds anew for each worker and epoch, or "
    "seed yours from it for each sample: `np.random.default_rng(torch.randint(2**31, ()).item())`."
)


class Repetition(NamedTuple):
    summary: str
    evidence: str
    hint: str
    origin: Site | None


@dataclass
class Epoch:
    # Where the loader is iterated, and where it was built.
    loop: Site | None
    built: Site | None
    workers: int
    is_iterable: bool
    is_shuffled: bool
    # Of a DistributedSampler that shuffles.
    sampler_epoch: int | None
    batch_size: int
    has_more_batches: bool
    is_started_by_user: bool
    draws: WorkerDraws | None = None
    # The first few, by their number.
    batches: dict[int, Fingerprint] = field(default_factory=dict)
    asked: int = 0
    trained: int = 0
    # Whether an iterable dataset was seen to use a generator.
    is_random: bool = False

    @classmethod
    def of(cls, loader: object, loop: Site | None, built: Site | None, by_user: bool) -> Epoch:
        own = peek.attributes(loader)
        sampler: Any = own.get("batch_sampler")
        while peek.attribute(sampler, "batch_sampler") is not None:
            sampler = sampler.batch_sampler
        sampler = peek.attribute(sampler, "sampler") if sampler is not None else own.get("sampler")
        order = peek.class_attribute(type(sampler), "__iter__")
        is_distributed = order is DistributedSampler.__iter__
        sampler_epoch = sampler.epoch if is_distributed and sampler.shuffle else None
        is_iterable = peek.is_a(own.get("dataset"), IterableDataset)
        sizes = None if is_iterable else batching(loader, any_sampler=False)
        return cls(
            loop=loop,
            built=built or loop,
            workers=own.get("num_workers") or 0,
            is_iterable=is_iterable,
            is_shuffled=sampler_epoch is not None or peek.is_a(sampler, *_SHUFFLING),
            sampler_epoch=sampler_epoch,
            batch_size=own.get("batch_size") or 1,
            has_more_batches=is_iterable
            or (sizes is not None and sizes.samples > sizes.batch_size),
            is_started_by_user=by_user,
        )

    def wants(self, number: int) -> bool:
        return number <= COMPARED or number - self.workers in (0, 1)

    @property
    def first(self) -> list[Fingerprint]:
        return [self.batches[number] for number in range(COMPARED) if number in self.batches]


def repetition(epochs: list[Epoch]) -> Repetition | None:
    """The last is under way. Before it are those that the same loop trained on."""
    now = epochs[-1]
    found = _restarted(epochs)
    if found is None and now.trained >= 2:
        found = _among_workers(now) or _one_batch(now)
        if found is None and len(epochs) > 1 and epochs[-2].trained >= 2:
            found = _among_epochs(epochs[-2], now)
    return found


def _restarted(epochs: list[Epoch]) -> Repetition | None:
    now, last = epochs[-1], epochs[-_RESTARTS:]
    if len(last) < _RESTARTS or not (now.has_more_batches and now.is_started_by_user):
        return None
    if not all(one.asked == 1 and one.first == now.first for one in last) or not _tell(now.first):
        return None
    return Repetition(
        f"Training repeats the same batch: the DataLoader is started anew on {line(now.loop)} "
        "for every step, and only its first batch is taken, which is identical each time. The "
        "rest of the data is not trained on.",
        f"{_RESTARTS} iterations in a row each gave one batch, with the same sampled values.",
        "Create the iterator once, outside the loop, or write `for batch in loader`.",
        now.loop,
    )


def _among_workers(now: Epoch) -> Repetition | None:
    if now.workers < 2 or len(now.first) < 2:
        return None
    pairs = [(now.batches.get(n), now.batches.get(n + 1)) for n in (0, now.workers)]
    are_twins = all(a and a == b for a, b in pairs) and _tell([a for a, _ in pairs if a])
    are_twins = are_twins and pairs[0] != pairs[1]
    twins = (
        f"Batches 0 and 1 of an epoch are identical, as are {now.workers} and {now.workers + 1}."
    )
    if now.is_iterable:
        if not are_twins:
            return None
        return Repetition(
            f"The DataLoader's {now.workers} workers yield the same batches, so that training "
            "repeats each of them: every worker iterates over its own copy of the IterableDataset, "
            "and the copies give identical data.",
            twins,
            "In `__iter__`, use `torch.utils.data.get_worker_info()`: keep only the share of the "
            "data that belongs to its `id`, and seed any generator from its `seed`.",
            now.built,
        )
    a, b = (now.draws and now.draws.of(worker) for worker in (0, 1))
    if a and b and a.indices != b.indices:
        for name, draw in a.draws.items():
            if name in b.draws and b.draws[name].after == draw.after:
                is_copied = draw.is_held and draw.is_stream
                return Repetition(
                    f"The DataLoader's {now.workers} workers draw the same random numbers, so "
                    "that random samples or augmentations repeat: "
                    + (
                        f"each worker has an identical copy of the generator {name}."
                        if is_copied
                        else f"{name} has the same seed in each worker."
                    ),
                    "Workers 0 and 1 fetched different indices, and left it in the same state."
                    + f" {twins}" * are_twins,
                    _PER_SAMPLE if draw.is_held else f"Remove the constant seed. {_PER_SAMPLE}",
                    now.built,
                )
    if not are_twins:
        return None
    return Repetition(
        f"The DataLoader's {now.workers} workers give the same batches, so that training repeats "
        "each of them. The workers may have copies of one random generator, or one seed.",
        twins,
        _PER_SAMPLE,
        now.built,
    )


def _one_batch(now: Epoch) -> Repetition | None:
    batches = [*now.first, now.batches.get(COMPARED)]
    if len(set(batches)) > 1 or now.batch_size < 2 or not _tell(now.first[:1]):
        return None
    return Repetition(
        "The DataLoader repeats the same batch within an epoch. Its dataset may seed a random "
        "generator with the same seed for each sample.",
        f"The first {len(batches)} batches have identical sampled values.",
        "Seed once, at the start of the run, or make the seed depend on the index.",
        now.built,
    )


def _among_epochs(last: Epoch, now: Epoch) -> Repetition | None:
    count = len(now.first)
    if now.sampler_epoch is not None and now.sampler_epoch == last.sampler_epoch:
        return Repetition(
            "Every epoch repeats the same batches in the same order: the DistributedSampler "
            "shuffles by its seed and its epoch, and `set_epoch` has not changed the epoch.",
            f"The sampler's epoch was {now.sampler_epoch} in two epochs in a row.",
            "Call `sampler.set_epoch(epoch)` at the start of each epoch.",
            now.loop,
        )
    then, first = (one.draws and one.draws.of(0) for one in (last, now))
    is_random = now.is_random or bool(now.is_iterable and first and first.draws)
    identical = f"The first {plural(count, 'batch')} of two epochs in a row"
    if is_random and now.first == last.first and len(set(now.first)) > 1 and _tell(now.first):
        return Repetition(
            "Every epoch repeats the same random batches: the IterableDataset uses a random "
            "generator, yet gives identical data each time it is iterated. It may start from "
            "the same seed in each epoch.",
            f"{identical} have identical sampled values.",
            "In `__iter__`, take the seed from torch's generator, which differs for each worker "
            "and epoch: `seed = torch.randint(2**31, ()).item()`.",
            now.built,
        )
    for name, draw in first.draws.items() if first and then and not now.is_iterable else ():
        if then and draw.is_stream and then.draws.get(name) == draw:
            return Repetition(
                "The DataLoader's workers repeat the same random numbers in every epoch: "
                + (
                    f"each epoch's workers start from a fresh copy of the generator {name}."
                    if draw.is_held
                    else f"{name} has the same seed in them each time."
                ),
                "In two epochs in a row, worker 0 took it from the same state to the same state.",
                _PER_SAMPLE if draw.is_held else f"Remove the constant seed. {_PER_SAMPLE}",
                now.built,
            )
    if now.is_shuffled and len(now.first) == len(last.first) and _share_a_field(last, now):
        return Repetition(
            "Every epoch repeats the same batches, although the DataLoader shuffles. A random "
            "generator may be given the same seed for each epoch.",
            f"{identical} have identical sampled values in one of their tensors.",
            "Seed once, before the loop over epochs, or add the epoch to the seed.",
            now.built,
        )
    return None


def _share_a_field(last: Epoch, now: Epoch) -> bool:
    """Labels repeat even where the inputs are augmented. A constant field tells nothing."""
    ours, theirs = (zip(*one.first, strict=False) for one in (now, last))
    return any(
        fields == others and len(set(fields)) == COMPARED and _tell([fields])
        for fields, others in zip(ours, theirs, strict=False)
    )


def _tell(batches: list[Fingerprint]) -> bool:
    """Whether a match of these would be no chance."""
    return sum(map(bits_of, batches)) >= _ENOUGH_BITS
