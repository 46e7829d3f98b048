"""The findings of a whole run."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from weakref import WeakKeyDictionary

from ..._containment import contained
from ..._records.failure import Failure
from ..._records.findings import Finding
from ..._storage.bundle_data import BundleData
from ..._storage.ranks.rank_bundles import RankBundle
from ..._storage.ranks.runs import Round, Run
from ..case import Case, read_source
from ..engine import cut_to_length
from . import contents, models, paths, waits
from .alignment import Alignment, align, are_alike, records_of
from .checked import findings_of_checks
from .parting import Parting, Side, partings, sides_at
from .phrases import Teller, cause, what, who

_MOST_SOURCES = _MOST_ENDS = 4

_found: WeakKeyDictionary[Run, list[Finding]] = WeakKeyDictionary()


def findings_of(run: Run) -> list[Finding]:
    """The run's cause first, if one is known. They replace the findings of `run.first`."""
    if run not in _found:
        _found[run] = _findings(run.first_round)
    return _found[run]


def _findings(round_: Round) -> list[Finding]:
    first = round_.first_failure.bundle
    own = [found for found in BundleData(first.reader).findings if found.id != "peer-failure"]
    causes = [
        replace(found, summary=f"On rank {first.rank}: {found.summary}")
        for found in own
        if found.severity == "cause"
    ]
    warnings = [found for found in own if found.severity != "cause"]
    with contained(where="the diagnosis across ranks"):
        checked = findings_of_checks(round_)
        ids = {found.id for found in checked}
        warnings = [*checked, *(found for found in warnings if found.id not in ids)]
        warnings += _unread(round_)
        if across := _cause(round_, has_own_cause=bool(causes)):
            return [across, *(replace(found, severity="warning") for found in causes), *warnings]
    return [*causes, *warnings]


def _unread(round_: Round) -> list[Finding]:
    noted = {rank: record.note for rank, record in records_of(round_).items() if record.note}
    if not noted:
        return []
    ranks = [rank for rank, note in noted.items() if note == noted[min(noted)]]
    summary = f"On {who(sorted(ranks))}: {noted[min(noted)]}"
    hint = "Collectives that native code started, as in DDP's backward, may be missing."
    return [
        cut_to_length(Finding(id="unread-dump", severity="warning", summary=summary, hint=hint))
    ]


def _cause(round_: Round, *, has_own_cause: bool) -> Finding | None:
    verdict, first = round_.first_failure.kind, round_.first_failure.bundle
    if verdict in ("healthy", "non-finite"):
        return None
    teller, parted = Teller(_source_of(round_)), partings(round_)
    if found := models.find(teller, round_):
        return found
    if verdict == "failed":
        met = (parting for parting in parted if _failed_in_mismatch(first, parting))
        if (parting := next(met, None)) is not None:
            return _explain(teller, parting)
        awaited = (p for p in parted if any(first.rank in side.ranks for side in p.absent))
        return None if has_own_cause else waits.ended_first(teller, round_, next(awaited, None))
    if found := waits.for_a_group(teller, round_):
        return found
    waiting = {rank for parting in parted for rank in _waiting_in(parting)}
    # A rank that waits in one group cannot come to another's collective.
    roots = [
        p for p in parted if _is_mismatch(p) or any(s.ranks[0] not in waiting for s in p.absent)
    ]
    for parting in sorted(roots, key=lambda parting: not _is_mismatch(parting)):
        absent = [side for side in parting.absent if side.ranks[0] not in waiting]
        if found := _explain(teller, replace(parting, sides=[*parting.callers, *absent])):
            return found
    if len(parted) > 1 and not roots and any(map(waits.gave_up, round_.ranks)):
        if not all(parting.absent for parting in parted):
            return None
        return paths.across_groups(teller, parted) or waits.deadlock(teller, parted)
    answers = (find(teller, round_) for find in (waits.late, waits.in_pairs, _without_the_others))
    return next(filter(None, answers), None)


def _waiting_in(parting: Parting) -> list[int]:
    pending = (side for side in parting.callers if side.call and side.call.completed is False)
    return [rank for side in pending for rank in side.ranks]


def _is_mismatch(parting: Parting) -> bool:
    """Ranks that all started the collective, unlike ranks of which some are only behind."""
    calls = [side.call for side in parting.callers if side.call]
    return not are_alike(calls) or parting.number != parting.alignment.parts_at


def _failed_in_mismatch(bundle: RankBundle, parting: Parting) -> bool:
    """A barrier in a `finally` does not excuse the error before it."""
    error = (BundleData(bundle.reader).failure or Failure()).exception
    is_chained = error is not None and (error.context or error.cause) is not None
    return not is_chained and _is_mismatch(parting) and bundle.rank in _waiting_in(parting)


def _explain(teller: Teller, parting: Parting) -> Finding | None:
    if found := contents.unequal(teller, parting, on_one_line=True):
        return found
    if found := contents.different_roots(teller, parting):
        return found
    finished = [side for side in parting.absent if side.has_finished]
    if _is_mismatch(parting) or finished:
        forks = paths.forks_of(teller, parting, [*parting.callers, *finished])
        found = paths.find(forks)
        if found is None or (found.id != "collective-order" and forks[0].opposite_arm()):
            found = contents.unequal(teller, parting, on_one_line=False) or found
        return found or _unexplained(teller, parting, finished)
    if not any(waits.gave_up(side.bundle) for side in parting.callers):
        return None
    for side in parting.absent:
        if side.bundle.info.symptom in ("hung", "stopped") and not side.bundle.is_in_a_collective:
            forks = paths.forks_of(teller, parting, [parting.callers[0], side])
            gone_past = paths.for_some_ranks([fork for fork in forks if fork.is_first])
            return next(gone_past, None) or waits.stuck(teller, parting, side)
    return None


def _unexplained(teller: Teller, parting: Parting, finished: list[Side]) -> Finding | None:
    """That they part is sure, though not why."""
    a, b = [*parting.callers, *finished][:2]
    if b.call is None and a.call is not None and a.call.completed is not False:
        return None
    summary = (
        f"the ranks call different collectives: {who(a.ranks)} started {what(a.call)}"
        f"{teller.on(a.stack)}, and {who(b.ranks)} instead {teller.doing(b)}."
    )
    hint = "Look for a collective that only some ranks call, or for ranks with fewer batches."
    return cause("collective-mismatch", summary, teller.table(parting), hint, None)


def _without_the_others(teller: Teller, round_: Round) -> Finding | None:
    """What one rank's record shows alone, if the rest left none or its call is not in theirs."""
    for alignment in align(round_):
        if alignment.parts_at is not None:
            continue
        for side in _at_their_last(round_, alignment):
            if side.call is None or side.call.completed is not False:
                continue
            if side.call.op and not alignment.unknown:
                continue
            guard = paths.rank_test_around(teller.control, side.stack)
            if guard is not None and alignment.members is None and side.call.op != "barrier":
                summary = (
                    f"{who(side.ranks)} waited in {what(side.call)}{teller.on(side.stack)}, which "
                    f"not every rank calls. {paths.guard_sentence(teller, guard)}"
                )
                evidence = (
                    [f"{who(alignment.unknown)} left no record."] if alignment.unknown else []
                )
                hint = paths.hint_for(side, guard)
                return cause("collective-skipped", summary, evidence, hint, guard.site)
            if side.bundle.info.symptom == "out-of-step" and alignment.unknown:
                return contents.aborted_alone(teller, side, alignment.unknown)
    return None


def _at_their_last(round_: Round, alignment: Alignment) -> Iterator[Side]:
    totals = sorted({lane.group.total for lane in alignment.lanes})
    for total in totals[-_MOST_ENDS:]:
        yield from sides_at(round_, alignment, total)


def _source_of(round_: Round) -> Case:
    """The files that the ranks' stacks pass through, from a few ranks that differ."""
    records, first = records_of(round_), round_.first_failure.bundle
    unlike = {id(records.get(bundle.rank)): bundle for bundle in reversed(round_.ranks)}
    source: dict[str, str] = {}
    for bundle in dict.fromkeys([first, *[*unlike.values()][-_MOST_SOURCES:]]):
        stacks = records[bundle.rank].stacks if bundle.rank in records else []
        files = [site.file for stack in reversed(stacks) for site in stack]
        files = [*(frame.file for frame in bundle.frames if frame.user), *files]
        if (listed := BundleData(bundle.reader).source) and not source.keys() >= set(files):
            source = read_source(bundle.reader, listed, files) | source
    # Lines of the script go without its name, if it is the only file.
    return Case(
        failure=Failure(file=next(iter(source)) if len(source) == 1 else None), source=source
    )
