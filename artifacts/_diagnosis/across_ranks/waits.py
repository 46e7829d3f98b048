"""Ranks that the others waited for in vain, though they were on their way."""

from __future__ import annotations

import ast
import re

from ..._records.findings import Finding
from ..._records.site import Site
from ..._records.walks import unwrapped
from ..._storage.bundle_data import BundleData
from ..._storage.ranks.first_failure import grouped
from ..._storage.ranks.rank_bundles import RankBundle
from ..._storage.ranks.runs import Round
from ..._values.text import code, listed, one_line, shorten
from .alignment import align, records_of
from .parting import Parting, Side
from .paths import guard_sentence, rank_test_around
from .phrases import Teller, cause, what, who

_TIMEOUT = re.compile(r"waiting (\d{1,12})ms|Timeout\(ms\)=(\d{1,12})")
_CRASHES = ("SIGSEGV", "SIGBUS", "SIGFPE", "SIGILL")
_LONGER = "If it only needs more time, raise `timeout` in `init_process_group`."
_LONGER_HANG = "If it only needs more time, raise `--hang-timeout`."
_NO_WORKERS = (
    "Look for a sample or a read that blocks. With `num_workers=0`, the stack shows where."
)


def gave_up(bundle: RankBundle) -> bool:
    return bundle.info.symptom in ("timed-out", "hung")


def stuck(teller: Teller, parting: Parting, side: Side) -> Finding:
    waiting, frames = parting.callers[0], side.bundle.frames
    in_loader = any("torch/utils/data/" in frame.file.replace("\\", "/") for frame in frames)
    doing = "was stuck in data loading" if in_loader else "was stuck or too slow"
    where = f" on {teller.line(side.stack[-1])}" if side.stack else ""
    everyone = who(sorted(rank for caller in parting.callers for rank in caller.ranks))
    summary = (
        f"{who(side.ranks)} {doing}{where}, and never reached {what(waiting.call)}"
        f"{teller.on(waiting.stack)}, where {everyone} waited."
    )
    evidence = [f"its stack ends{teller.path(side.stack)}." if side.stack[1:] else ""]
    if frames and not frames[-1].user:
        awaits_worker = any(frame.function == "_try_get_data" for frame in frames)
        inside = "waiting for a DataLoader worker" if awaits_worker else code(frames[-1].function)
        evidence.append(f"below that line it is {'' if awaits_worker else 'in '}{inside}.")
    longer = _LONGER_HANG if waiting.bundle.info.symptom == "hung" else _LONGER
    hint = f"{_NO_WORKERS if in_loader else 'Find out what that line waits for.'} {longer}"
    evidence += teller.table(parting)
    return cause("rank-stuck", summary, evidence, hint, *side.stack[-1:] or [None])


def late(teller: Teller, round_: Round) -> Finding | None:
    """A rank that came to the right collective, but after the others' time had run out."""
    records = records_of(round_)
    waiting = next((b for b in round_.ranks if b.info.symptom == "timed-out"), None)
    limit = _TIMEOUT.search(waiting.failure.message) if waiting and waiting.failure else None
    if waiting is None or limit is None or not records.get(waiting.rank, None):
        return None
    seconds, ours = int(limit[1] or limit[2]) / 1000, records[waiting.rank]
    slow = [
        rank
        for rank, record in records.items()
        if [(c.group, c.number, c.op) for c in record.calls[-1:]]
        == [(c.group, c.number, c.op) for c in ours.calls[-1:]]
        and record.seconds_before_last - ours.seconds_before_last >= max(seconds - 1, 2)
    ]
    if not slow or any(alignment.parts_at for alignment in align(round_)):
        return None
    record = records[slow[0]]
    before, last = record.calls[-2:][0], record.calls[-1]
    summary = (
        f"{who(slow)} came too late to {what(last)}{teller.on(record.stack_of(last))}: it took "
        f"{record.seconds_before_last:,} s to get there from {what(before)}"
        f"{teller.on(record.stack_of(before))}, and rank {waiting.rank} gave up after "
        f"{seconds:g} s."
    )
    hint = f"Look for slow data loading, or work that only some ranks do, in between. {_LONGER}"
    return cause("rank-stuck", summary, [], hint, None)


def deadlock(teller: Teller, partings: list[Parting]) -> Finding:
    """Each group lacks a rank that waits in another."""
    waits = [
        f"{who(side.ranks)} in {what(side.call)}{teller.on(side.stack)} for "
        f"{who(parting.absent[0].ranks)}"
        for parting in partings
        for side in parting.callers[:1]
    ]
    summary = f"the ranks wait for each other in different process groups: {listed(waits, 3)}."
    evidence = [line for parting in partings[:2] for line in teller.table(parting)]
    hint = "Go through the groups in the same order on every rank, and let none skip a call."
    at = partings[0].callers[0].stack[-1:] or [None]
    return cause("collective-order", summary, evidence, hint, *at)


def in_pairs(teller: Teller, round_: Round) -> Finding | None:
    """Every rank blocks in `recv`, or every rank in `send`."""
    calls = {_called(bundle) for bundle in round_.ranks}
    if round_.missing or calls not in ({"recv"}, {"send"}) or not any(map(gave_up, round_.ranks)):
        return None
    places = grouped(round_.ranks, lambda bundle: bundle.stack[-1])
    sites = [Site(*group[0].stack[-1][:2]) for group in places]
    evidence = [
        f"{who([bundle.rank for bundle in group])} waited on {teller.line(site)}."
        for group, site in zip(places[:4], sites, strict=False)
    ]
    summary = f"every rank waited in {code(calls.pop())}, so none was left to answer."
    hint = "Let one side send first and the other receive first, or use `batch_isend_irecv`."
    return cause("collective-order", summary, evidence, hint, sites[0])


def for_a_group(teller: Teller, round_: Round) -> Finding | None:
    """torch names groups by the order of the calls, so every rank must make all of them."""
    waiting = [bundle for bundle in round_.ranks if _called(bundle) == "new_group"]
    if not any(map(gave_up, waiting)):
        return None
    for file, tree in teller.case.syntax_trees.items():
        for node in ast.walk(tree):
            if not isinstance(node, ast.Call) or not ast.unparse(node.func).endswith("new_group"):
                continue
            site = Site(file, node.lineno)
            guard = rank_test_around(teller.control, (site,))
            if guard is not None and "use_local_synchronization" not in ast.unparse(node):
                summary = (
                    f"{who([bundle.rank for bundle in waiting])} waited in `new_group`, and not "
                    f"every rank calls the one{teller.on((site,))}. {guard_sentence(teller, guard)}"
                )
                hint = "Call `new_group` on every rank and in one order, also on non-members."
                return cause("collective-skipped", summary, [], hint, guard.site)
    return None


def _called(bundle: RankBundle) -> str:
    """The function of `torch.distributed` that it ended in."""
    inside = (frame for frame in bundle.frames if frame.file.endswith("distributed_c10d.py"))
    return next((frame.function for frame in inside), "")


def ended_first(teller: Teller, round_: Round, parting: Parting | None) -> Finding | None:
    """For a failure of a rank's own that no rule explains, if the others only followed."""
    first = round_.first_failure.bundle
    others = [bundle for bundle in round_.ranks if bundle is not first and bundle.failed]
    if first.failure is None or not others or any(bundle.failed_by_itself for bundle in others):
        return None
    failure = unwrapped(first.failure)
    at = teller.control.site(failure.file, failure.line) if failure.file and failure.line else None
    how = {
        "signal": f"died of {failure.type}",
        "exit": f"exited with status {failure.exit_code}",
    }.get(failure.kind, f"raised {failure.type}")
    where = f" on {teller.line(at)}" if at else ""
    when = "" if first.info.step is None else f" at step {first.info.step}"
    summary = f"rank {first.rank} {how}{where}{when}, before any other rank failed."
    if parting is not None:
        side = parting.callers[0]
        summary += (
            f" That left {who(side.ranks)} waiting in {what(side.call)}{teller.on(side.stack)}."
        )
    hint = f"Read rank {first.rank}'s bundle, {first.name}; the other ranks' errors follow from it."
    evidence = _what_raised(first, failure.message) if failure.kind == "exception" else []
    # Where a signal from outside finds a rank says nothing.
    is_its_doing = failure.kind == "exit" or failure.type in _CRASHES
    evidence.append(failure.note or "")
    return cause("rank-died", summary, evidence, hint, at if is_its_doing else None)


def _what_raised(bundle: RankBundle, message: str) -> list[str]:
    """What the views show of an error that has no cause."""
    lines = [f"its message is {code(shorten(one_line(message), 200))}."] if message else []
    origins = BundleData(bundle.reader).origins
    parts = origins.expression.parts if origins and origins.expression else []
    values = [f"{code(part.code)} is {shorten(part.value, 80)}" for part in parts if part.value]
    return [*lines, f"there, {listed(values)}."] if values else lines
