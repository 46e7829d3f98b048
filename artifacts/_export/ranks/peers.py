"""What a rank learns about the others from their bundles, and what it leaves for them."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import Any

from ..._records.ranks import Earlier, RankInfo, Symptom
from ..._storage.ranks.neighbours import likely_peers
from ..._storage.ranks.rank_bundles import RankBundle, rank_bundles_among
from ..._storage.ranks.run_folder import keep_page_current, reserve_page
from ..._storage.ranks.runs import Run, started_together
from ..._storage.reader import BundleReader
from ..._storage.writer import BundleWriter
from ..._torch.process_group import Seat
from ...errors import BundleError
from .rank_info import find_rank

# torchrun stops the others within this time of a failure, the export included.
_AFTERMATH_SECONDS = 120
_NAN_STEPS = 2


def identity(
    pid: int,
    in_group: Seat | None,
    *,
    time: float,
    step: int | None,
    mid_step: bool,
    error: str | None,
    symptom: Symptom | None,
    bad_loss_step: int | None = None,
) -> dict[str, Any]:
    """The manifest's fields that say which process of which run this is, and when it failed."""
    found = find_rank(pid, in_group)
    if found is None:
        return {"rank": None, "run": None}
    rank, info = found
    info = replace(info, time=time, step=step, mid_step=mid_step, error=error, symptom=symptom)
    # A loss that went bad long before an error is not what ended the rank.
    if bad_loss_step is not None and (error is None or (step or 0) - bad_loss_step <= _NAN_STEPS):
        info.bad_loss_step = bad_loss_step
    return {"rank": rank, "run": asdict(info)}


def own_bundle(writer: BundleWriter) -> RankBundle | None:
    """None outside a distributed run."""
    return RankBundle.of(BundleReader.open(writer.path)) if writer.is_rank else None


def note_earlier_rank(writer: BundleWriter) -> RankBundle | None:
    """Record in the manifest whether another rank got into this trouble first."""
    ours = own_bundle(writer)
    if ours is not None and ours.info.follows is None and (other := _earlier_rank(ours)):
        ours.info.follows = Earlier(other.rank, other.name, other.info.error)
        writer.update(run=asdict(ours.info))
        writer.commit()
    return ours


def _earlier_rank(ours: RankBundle) -> RankBundle | None:
    """The first to fail finds nobody, however the exports overlap."""
    try:
        near = likely_peers(ours)
    except OSError:
        return None
    others = (other for other in rank_bundles_among(near) if other.rank != ours.rank)
    earlier = (other for other in others if _precedes(other, ours))
    return next((other for other in earlier if started_together(other, ours)), None)


def _precedes(other: RankBundle, ours: RankBundle) -> bool:
    theirs, info = other.info, ours.info
    is_earlier = other.precedence < ours.precedence
    if not ours.failed:
        return is_earlier and not other.failed and theirs.step == info.step
    if not other.failed_by_itself:
        return False
    if info.symptom is not None:
        return _is_same_step(theirs, info) or abs(theirs.time - info.time) < _AFTERMATH_SECONDS
    # Else an error that the other rank caught long ago would cost this one its replay.
    return is_earlier and _is_same_step(theirs, info)


def _is_same_step(a: RankInfo, b: RankInfo) -> bool:
    return abs((a.step or 0) - (b.step or 0)) <= 1


def why_not_run_again(ours: RankBundle | None) -> str | None:
    """One rank's tracers, replay and weights are enough for a run."""
    if ours is None:
        return None
    if earlier := ours.info.follows:
        verb = "comes first" if earlier.error is None else "failed earlier"
        return f"rank {earlier.rank} {verb}, and only the first rank runs code again"
    if ours.info.symptom is not None:
        return "this failure came from outside this rank"
    return None


def link_to_run_page(reader: BundleReader) -> str | None:
    """From a rank's own page. None for a single process, or if the run can have no page."""
    bundle = RankBundle.of(reader)
    if bundle is None or bundle.info.world_size == 1:
        return None
    try:
        page = reserve_page(bundle)
    except (BundleError, OSError):
        return None
    return f"../{page.parent.name}/{page.name}"


def update_run_page(bundle: RankBundle) -> Run | None:
    """None for a single process, or if another rank is writing its page."""
    from ..._report.run_page import render_run_page

    if bundle.info.world_size == 1:
        return None
    try:
        return keep_page_current(bundle, render_run_page)
    except (BundleError, OSError):  # The bundle is safe, and `artifacts open` tries again.
        return None
