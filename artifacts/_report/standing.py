"""What a rank's own page says of its run, and how it leads to the other ranks."""

from __future__ import annotations

from dataclasses import dataclass

from .._storage.ranks.rank_bundles import RankBundle
from .._storage.ranks.runs import Run
from .._storage.reader import BundleReader
from . import run_text, wording

_MOST_LINKS = 64


@dataclass(frozen=True)
class RunPage:
    """The page of a rank's run, which exists. `run` is known once every rank has exported."""

    href: str
    run: Run | None = None


@dataclass(frozen=True)
class Standing:
    rank: int
    world_size: int | None
    is_first: bool
    sentence: str
    page: str | None
    # By way of the run's page, since they may write theirs later than this rank does.
    links: dict[int, str]


def rank_anchor(rank: int, restart: int) -> str:
    return f"rank-{rank}" + (f"-restart-{restart}" if restart else "")


def standing_of(reader: BundleReader, page: RunPage | None) -> Standing | None:
    """None outside a distributed run."""
    bundle = RankBundle.of(reader)
    if bundle is None or bundle.info.world_size == 1:
        return None
    info = bundle.info
    if page is None:
        return Standing(bundle.rank, info.world_size, *_as_it_saw_it(bundle), None, {})
    ranks = {*range(min(info.world_size or 0, _MOST_LINKS)), bundle.rank}
    ranks.update([info.follows.rank] if info.follows else [])
    links = {rank: f"{page.href}#{rank_anchor(rank, info.restart)}" for rank in sorted(ranks)}
    verdict = _in_the_run(bundle, page.run) or _as_it_saw_it(bundle)
    return Standing(bundle.rank, info.world_size, *verdict, page.href, links)


def _in_the_run(bundle: RankBundle, run: Run | None) -> tuple[bool, str] | None:
    for round_ in run.rounds if run else ():
        if any((other.rank, other.info) == (bundle.rank, bundle.info) for other in round_.ranks):
            first = round_.first_failure
            is_first = first.kind == "failed" and bundle.rank in first.suspects
            return is_first, f"{'This rank failed first' if is_first else run_text.title(round_)}."
    return None


def _as_it_saw_it(bundle: RankBundle) -> tuple[bool, str]:
    if bundle.info.follows or bundle.info.symptom:
        return False, f"{wording.sentence_case(run_text.consequence(bundle))}."
    if bundle.failed:
        return True, "This rank failed first, as far as its export could tell."
    return False, ""
