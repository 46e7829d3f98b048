"""One offline page for a distributed run."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from urllib.parse import quote

from .._compare.ranks import rank_differences
from .._diagnosis.across_ranks.alignment import align
from .._records import walks
from .._records.failure import Frame, SourceContext
from .._records.site import Place
from .._storage.bundle_data import BundleData
from .._storage.endings import ended_non_finite
from .._storage.layout import INDEX
from .._storage.ranks.rank_bundles import RankBundle
from .._storage.ranks.runs import Round, Run
from .._values.text import named_ranks, ranges
from . import run_text, wording
from .collective_tables import side_by_side
from .listings import Listing, Listings
from .page import render_page
from .run_text import Role
from .standing import rank_anchor

_MOST_CELLS = 4096
_MOST_GROUPS = 8
_LINES_AROUND = 3
_TONES: dict[Role, str] = {
    "failed first": "first",
    "stopped first": "first",
    "odd one out": "first",
    "source": "first",
    "failed too": "bad",
    "out of step": "bad",
    "no bundle": "none",
}


@dataclass(frozen=True)
class Cell:
    rank: int
    role: Role
    tone: str
    link: str | None


def render_run_page(
    run: Run, *, above: str = "../", pages: Collection[str] | None = None, report: str | None = None
) -> str:
    """`above` leads from the page to the bundles' folders; in a zip, `pages` have a report."""

    def link(rank_bundle: RankBundle) -> str | None:
        folder = rank_bundle.name if pages is None else rank_bundle.flat_name
        has_page = rank_bundle.reader.has(INDEX) if pages is None else folder in pages
        return f"{above}{quote(folder, errors='replace')}/{INDEX}" if has_page else None

    round_ = run.first_round
    bundle = run_text.first_bundle(run)
    leading = wording.leading_finding(bundle)
    aligned = [alignment for alignment in align(round_) if alignment.numbers]
    frame = walks.failing_frame(bundle.failure) if bundle.failure else None
    # Ranks share their weights, so none is well if those are spoiled.
    tones: dict[Role, str] = {
        **_TONES,
        "no failure": "follower" if ended_non_finite(bundle) else "good",
    }
    origin = leading.origin if leading else None
    if origin and frame and (origin.file, origin.line) == (frame.file, frame.line):
        origin = None  # The failing line has a card already.
    links = {rank_bundle.rank: link(rank_bundle) for rank_bundle in round_.ranks}
    cells = _cells(round_, links, tones)
    return render_page(
        "run.html",
        run=run,
        round=round_,
        bundle=bundle,
        frame=frame,
        listing=Listings(bundle).snippet(frame) if frame else None,
        leading=leading,
        origin=_lines_around(origin, bundle) if origin else None,
        tables=[side_by_side(alignment) for alignment in aligned[:_MOST_GROUPS]],
        more_groups=len(aligned[_MOST_GROUPS:]),
        groups=run_text.stack_groups(round_),
        differences=rank_differences(round_.ranks),
        report=report,
        cells=cells,
        anchor=partial(rank_anchor, restart=round_.info.restart),
        legend=list({cell.role: cell for cell in cells}.values()),
        link=link,
        named_ranks=named_ranks,
        ranges=ranges,
        text=run_text,
        tones=tones,
    )


def _lines_around(place: Place, bundle: BundleData) -> Listing | None:
    files = bundle.source.files if bundle.source else []
    text = bundle.text(next((file.stored for file in files if file.path == place.file), None))
    if text is None or place.line is None:
        return None
    first = max(place.line - _LINES_AROUND, 1)
    lines = text.split("\n")[first - 1 : place.line + _LINES_AROUND]
    return Listings(bundle).snippet(Frame(line=place.line, context=SourceContext(first, lines)))


def _cells(round_: Round, links: dict[int, str | None], tones: dict[Role, str]) -> list[Cell]:
    roles = {bundle.rank: run_text.role(bundle, round_) for bundle in round_.ranks}
    shown = (
        (rank, roles.get(rank, "no bundle")) for rank in range(round_.world_size)[:_MOST_CELLS]
    )
    return [Cell(rank, role, tones.get(role, "follower"), links.get(rank)) for rank, role in shown]
