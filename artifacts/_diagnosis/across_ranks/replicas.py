"""Compares two ranks' fingerprints: live on rank 0, and again when a run's bundles are read."""

from __future__ import annotations

from typing import NamedTuple

from ..._records.findings import Finding
from ..._records.rank_prints import RankPrints, Snapshot, WeightPrint
from ..._records.site import Place
from ..._values.text import code, listed, number, plural

# Of the sample's norm. Replicas are equal bit for bit, so this only spares unusual kernels.
_TOLERANCE = 1e-6
_ENOUGH_BATCHES = 4


class Rank(NamedTuple):
    number: int
    prints: RankPrints


class _Pair(NamedTuple):
    """One weight on two ranks."""

    ours: WeightPrint
    theirs: WeightPrint

    @property
    def differs(self) -> bool:
        gap = abs(self.ours.checksum - self.theirs.checksum)
        return gap > _TOLERANCE * max(self.ours.norm, self.theirs.norm)

    @property
    def shares_gradient(self) -> bool:
        return self.ours.gradient is not None and self.ours.gradient == self.theirs.gradient

    @property
    def shares_final_gradient(self) -> bool:
        return self.has_final_gradients and self.ours.final_gradient == self.theirs.final_gradient

    @property
    def has_final_gradients(self) -> bool:
        return None not in (self.ours.final_gradient, self.theirs.final_gradient)


class _Moment(NamedTuple):
    ours: Snapshot
    theirs: Snapshot
    pairs: dict[str, _Pair]


class _Reason(NamedTuple):
    text: str
    hint: str
    origin: Place | None


def drift(a: Rank, b: Rank, *, has_waited: bool) -> Finding | None:
    """Ranks with gradients of their own may yet average their weights, until `has_waited`."""
    moments = _moments(a.prints, b.prints)
    if len(moments) < 3:
        return None
    now = moments[-1]
    for slot, pair in now.pairs.items():
        before = moments[-2].pairs.get(slot)
        if not (pair.differs and before and before.differs):
            continue
        may_rejoin = not has_waited or a.prints.is_rejoined or b.prints.is_rejoined
        if pair.ours.route in ("outside", "alone"):
            reason = _unwrapped(a, b, moments, pair, may_rejoin)
        else:
            reason = _wrapped(a, b, moments, pair, may_rejoin)
        if reason is not None:
            return _drift_finding(a, b, moments, pair, reason)
    return None


def _moments(a: RankPrints, b: RankPrints) -> list[_Moment]:
    """A rank with passes or steps of its own is elsewhere, unless it has taken no step at all."""
    theirs = {snapshot.passes: snapshot for snapshot in b.snapshots}
    both = [(ours, theirs[ours.passes]) for ours in a.snapshots if ours.passes in theirs]
    return [
        _Moment(x, y, _pairs(x, y)) for x, y in both if x.step == y.step or not (x.step and y.step)
    ]


def _pairs(a: Snapshot, b: Snapshot) -> dict[str, _Pair]:
    theirs = {(one.slot, one.name, one.size, one.group): one for one in b.weights}
    found = ((one, theirs.get((one.slot, one.name, one.size, one.group))) for one in a.weights)
    return {ours.slot: _Pair(ours, other) for ours, other in found if other is not None}


def _wrapped(
    a: Rank, b: Rank, moments: list[_Moment], pair: _Pair, may_rejoin: bool
) -> _Reason | None:
    if pair.shares_gradient or pair.shares_final_gradient:
        return _despite_equal_gradients(a, b, moments, pair)
    if may_rejoin:
        return None
    for weight in pair:
        if weight.route == "bypassed":
            return _Reason(
                "The model is called without its DistributedDataParallel wrapper, as through "
                "`.module`, so the gradients are not averaged and each rank follows its own.",
                "Call the wrapper itself in training. Move the work of any other method into "
                "`forward`.",
                weight.origin,
            )
        if weight.route == "no-sync":
            return _Reason(
                "DistributedDataParallel runs under `no_sync` up to each update, so the gradients "
                "are not averaged and each rank follows its own.",
                "Leave `no_sync` for the last forward and backward before each update.",
                weight.origin,
            )
    if pair.ours.gradient is None:
        return None
    return _Reason(
        "Its gradients differ too, so DistributedDataParallel may not be averaging them.",
        "Send every training forward through the wrapper, and unfreeze weights before wrapping.",
        pair.ours.origin,
    )


def _unwrapped(
    a: Rank, b: Rank, moments: list[_Moment], pair: _Pair, may_rejoin: bool
) -> _Reason | None:
    """Shards, stages, experts and ensembles rightly differ, so these must show to be replicas."""
    route = pair.ours.route
    first, last = (
        [p for p in m.pairs.values() if p.ours.route == route] for m in (moments[0], moments[-1])
    )
    trained = [one for one in last if one.has_final_gradients]
    if len(trained) > 1 and all(one.shares_final_gradient for one in trained):
        return _despite_equal_gradients(a, b, moments, pair)
    began_alike = bool(first) and not any(one.differs for one in first)
    is_sharded = any(one.shares_final_gradient for one in trained)
    if may_rejoin or is_sharded or a.prints.is_a_stage or b.prints.is_a_stage:
        return None
    if route == "outside" and began_alike:
        return _Reason(
            "It is outside the DistributedDataParallel wrapper, so its gradients are not averaged.",
            "Make it part of the module that DistributedDataParallel wraps, or wrap it too.",
            pair.ours.origin,
        )
    is_one_job = a.prints.has_sharded_data and b.prints.has_sharded_data
    is_one_job |= began_alike and moments[-1].ours.rates == moments[-1].theirs.rates
    if route == "alone" and is_one_job and trained:
        return _Reason(
            "The model has no DistributedDataParallel wrapper and its gradients are not averaged, "
            "so each rank trains a model of its own.",
            "Wrap the model in DistributedDataParallel and call the wrapper, or all-reduce each "
            "`.grad` in place before `optimizer.step()`.",
            pair.ours.origin,
        )
    return None


def _despite_equal_gradients(a: Rank, b: Rank, moments: list[_Moment], pair: _Pair) -> _Reason:
    now, start = moments[-1], moments[0].pairs.get(pair.ours.slot)
    if now.ours.step != now.theirs.step:
        idle, busy = (b, a) if now.ours.step else (a, b)
        return _Reason(
            f"Rank {idle.number} has taken no optimizer step, while rank {busy.number} has.",
            "Call `optimizer.step()` on every rank.",
            busy.prints.update,
        )
    if start is not None and start.differs and not moments[0].ours.step:
        return _Reason(
            "The gradients are averaged, but the ranks began with different initial weights.",
            "Broadcast rank 0's weights before training, or build the model from one seed. Load "
            "a checkpoint on every rank, or before DistributedDataParallel wraps the model.",
            pair.ours.origin,
        )
    for moment in reversed(moments):
        if moment.ours.rates != moment.theirs.rates:
            rates = " against ".join(listed(map(number, side.rates), 2) for side in moment[:2])
            is_built_so = moments[0].ours.rates != moments[0].theirs.rates
            return _Reason(
                f"The gradients are averaged, but the learning rates differ: {rates}.",
                "Give every rank the same learning rate, and step any scheduler on every rank, "
                "with the same metric.",
                a.prints.optimizer if is_built_so else None,
            )
    for moment in moments:
        for one in moment.pairs.values():
            if one.shares_gradient and one.has_final_gradients and not one.shares_final_gradient:
                return _Reason(
                    "The gradients agree after the backward, but no longer at `optimizer.step()`: "
                    "some ranks may clip or scale them differently.",
                    "Clip or scale the gradients in the same way on every rank.",
                    a.prints.update,
                )
    return _Reason(
        "Their gradients and learning rates agree, so something else may change the weights or "
        "the optimizer's state on only some ranks.",
        "Load checkpoints and edit weights in the same way on every rank.",
        None,
    )


def _drift_finding(
    a: Rank, b: Rank, moments: list[_Moment], pair: _Pair, reason: _Reason
) -> Finding:
    now = moments[-1]
    differing = sum(one.differs for one in now.pairs.values())
    first = next(m for m in moments if (one := m.pairs.get(pair.ours.slot)) and one.differs)
    return Finding(
        id="ranks-drift",
        summary=f"The ranks' weights drift apart: {code(pair.ours.name)} differs between ranks "
        f"{a.number} and {b.number}. {reason.text}",
        evidence=[
            f"At backward pass {now.ours.passes + 1}, {differing} of {len(now.pairs)} sampled "
            f"weights differ; this one did from pass {first.ours.passes + 1}.",
            f"Its sampled elements have the norm {pair.ours.norm:.7g} on rank {a.number}, and "
            f"{pair.theirs.norm:.7g} on rank {b.number}.",
        ],
        hint=reason.hint,
        origin=reason.origin,
    )


def same_data(a: Rank, b: Rank) -> Finding | None:
    theirs = {(batch.passes, batch.group): batch for batch in b.prints.batches}
    pairs = [(x, y) for x in a.prints.batches if (y := theirs.get((x.passes, x.group)))]
    if len(pairs) < _ENOUGH_BATCHES or any(x.digest != y.digest for x, y in pairs):
        return None
    telling = [x.digest for x, _ in pairs if x.is_telling]
    # A constant input, such as a graph, may come with targets that differ.
    has_one_loss = all(x.loss is not None and x.loss == y.loss for x, y in pairs)
    if len(set(telling)) < (1 if has_one_loss else _ENOUGH_BATCHES - 1):
        return None
    evidence = [
        f"In each of {plural(len(pairs), 'backward pass')}, the inputs had the same sampled "
        f"values on both{', and the losses were equal' if has_one_loss else ''}."
    ]
    has_one_seed = a.prints.seed is not None and a.prints.seed == b.prints.seed
    if has_one_seed:
        evidence.append(f"Both gave torch the same seed, {a.prints.seed}.")
    return Finding(
        id="ranks-same-data",
        summary=f"The ranks train on the same data: ranks {a.number} and {b.number} get identical "
        "batches. DistributedDataParallel then averages duplicates, so the extra ranks add no "
        "samples to a step.",
        evidence=evidence,
        hint="Give the DataLoader a DistributedSampler with this rank, or give each rank its own "
        "shard. Where batches are drawn at random, add the rank to the seed.",
        origin=a.prints.loader or (a.prints.seeding if has_one_seed else None),
    )
