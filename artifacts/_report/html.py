"""index.html: a bundle as one offline page."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from .._records import walks
from .._records.failure import Failure
from .._records.site import Place, Site, TrailStep
from .._records.source import SourceFile
from .._records.touched import Touched
from .._storage.bundle_data import BundleData
from .._storage.layout import CELL_CHANGES, MINIMAL, PATCH
from .._storage.reader import BundleReader
from .._values.text import as_displayed, format_size, shorten
from . import plots, wording
from .diagram import model_diagrams
from .expressions import known_expression
from .listings import Listing, Listings
from .page import render_page
from .parameter_table import PAGE_SIZE, parameter_table
from .training import training_of

_MAX_ROWS = 2000
_MAX_GRAPHS = 200
_MAX_LISTED_SECTIONS = 20
_OUTPUT_TAIL = 30_000


@dataclass(frozen=True)
class SourceView:
    anchor: str
    file: SourceFile
    listing: Listing | None
    # The lines that the traceback passes through.
    marked: set[int]
    # The lines that the summary names.
    cited: set[int]


@dataclass(frozen=True)
class ListedSection:
    """One that asks for a heading, and has no template of its own."""

    name: str
    heading: str
    rows: list[tuple[str, str]]
    why_empty: str


def render_html(reader: BundleReader) -> str:
    bundle = BundleData(reader)
    failure = walks.unwrapped(bundle.failure) if bundle.failure else None
    listings = Listings(bundle)
    minimal = listings.code(MINIMAL)
    sources = _sources(bundle, listings)
    series = plots.metric_series(bundle.metrics)
    # Everything is read before the template runs, so that `bundle.unreadable` is complete in it.
    return render_page(
        "report.html",
        bundle=bundle,
        failure=failure,
        known=known_expression(bundle),
        findings=wording.ordered_findings(bundle),
        failing_frame=walks.failing_frame(bundle.failure) if bundle.failure else None,
        walks=walks,
        snippet=listings.snippet,
        sources=sources,
        links=_links(sources),
        added_source=listings.code("function.txt"),
        diagrams=model_diagrams(bundle),
        geometry=plots,
        training=training_of(bundle.steps, failure),
        metric_series=series,
        metric_plots=plots.metric_plots(series),
        table=parameter_table(bundle.parameters) if bundle.parameters else None,
        page_size=PAGE_SIZE,
        graphs=[
            (graph, listings.text(graph.file) if graph.file else None)
            for graph in (bundle.graphs.graphs[:_MAX_GRAPHS] if bundle.graphs else ())
        ],
        replay=bundle.replay,
        minimal=minimal,
        config=_rows(bundle.config.config) if bundle.config else [],
        context=_rows(bundle.metrics.context) if bundle.metrics else [],
        environment=_environment(bundle),
        collect_env=wording.clip_keeping_end(bundle.text("environment.txt") or "", 30_000),
        packages=bundle.packages,
        git=bundle.git,
        patch=wording.clip_keeping_end(bundle.text(PATCH) or "", 60_000),
        cell_changes=wording.clip_keeping_end(bundle.text(CELL_CHANGES) or "", 60_000),
        touched=bundle.touched if bundle.touched != Touched() else None,
        output=_output(bundle),
        attachments=bundle.attachments,
        listed_sections=_listed_sections(bundle),
        max_rows=_MAX_ROWS,
    )


def _listed_sections(bundle: BundleData) -> dict[str, ListedSection]:
    """By their ids in the page, which are not made from a stranger's names."""
    headings = [
        (name, entry["heading"])
        for name, entry in bundle.sections.items()
        if "heading" in entry and entry["status"] != "skipped"
    ]
    listed = {}
    for index, (name, heading) in enumerate(headings[:_MAX_LISTED_SECTIONS]):
        data = bundle.section(name, dict[str, Any])
        why_empty = bundle.why_missing(name) if data is None else "nothing was found"
        listed[f"listed{index}"] = ListedSection(name, shorten(heading, 60), _rows(data), why_empty)
    return listed


def _sources(bundle: BundleData, listings: Listings) -> list[SourceView]:
    """The failing file, the others in the traceback, those that findings name, then the rest."""
    raised = bundle.failure or Failure()
    failure = walks.unwrapped(raised)
    ends = [Place(error.file or "", error.line) for error in (failure, raised)]
    marked = _by_file(
        [*ends, *(Place(frame.file, frame.line) for frame in walks.all_frames(raised))]
    )
    cited = _by_file(_cited(bundle))
    order = {path: index for index, path in enumerate({**marked, **cited})}
    files = bundle.source.files if bundle.source else []
    views: list[SourceView] = []
    for file in sorted(files, key=lambda file: order.get(file.path, len(order)))[:_MAX_ROWS]:
        lines, named = marked.get(file.path, set()), cited.get(file.path, set())
        failing_line = failure.line if file.path == failure.file else None
        around = failing_line or min(lines or named, default=1)
        listing = listings.code(file.stored, path=file.path, around=around) if file.stored else None
        views.append(SourceView(f"file{len(views)}", file, listing, lines, named))
    return views


def _cited(bundle: BundleData) -> Iterator[Place | Site | TrailStep]:
    for finding in wording.ordered_findings(bundle):
        yield from [finding.origin] if finding.origin else []
        yield from finding.trail
    if known := known_expression(bundle):
        yield known.site


def _by_file(places: Iterable[Place | Site | TrailStep]) -> dict[str, set[int]]:
    lines: dict[str, set[int]] = {}
    for place in places:
        if place.file and place.line:
            lines.setdefault(place.file, set()).add(place.line)
    return lines


def _links(sources: list[SourceView]) -> dict[tuple[str, int], str]:
    """The ids of the lines that are on the page: a long file's listing is cut."""
    return {
        (view.file.path, number): f"{view.anchor}-{number}"
        for view in sources
        if view.listing and (view.marked or view.cited)
        for number, _ in view.listing.lines
        if number in view.marked or number in view.cited
    }


def _rows(data: Any) -> list[tuple[str, str]]:
    """Nested data as dotted keys with their values."""
    rows: list[tuple[str, str]] = []
    pending = [("", data)] if data not in (None, {}, []) else []
    while pending and len(rows) < _MAX_ROWS:
        key, value = pending.pop()
        if isinstance(value, list) and any(isinstance(item, dict | list) for item in value):
            value = dict(enumerate(value))
        if isinstance(value, dict) and value:
            pending += [(f"{key}.{k}" if key else str(k), v) for k, v in reversed(value.items())]
        else:
            rows.append((wording.clip(key, 200), wording.clip(wording.plain(value), 400)))
    if pending:
        rows.append(("…", "the rest is in the bundle's files"))
    return rows


def _environment(bundle: BundleData) -> dict[str, list[tuple[str, str]]]:
    """From the file and not its record, so that the fields of a newer release are listed too."""
    environment = bundle.section("environment", dict[str, Any]) or {}
    machine = {key: value for key, value in environment.items() if value not in (None, {}, [])}
    if isinstance(machine.get("command"), list):
        machine["command"] = shlex.join(map(str, machine["command"]))
    if "memory" in machine:
        machine["memory"] = _with_sizes(machine["memory"])
    if isinstance(machine.get("devices"), list):
        machine["devices"] = [_with_sizes(device) for device in machine["devices"]]
    groups = {key.capitalize(): machine.pop(key, None) for key in ("devices", "flags", "variables")}
    return {name: _rows(data) for name, data in {"Machine": machine, **groups}.items() if data}


def _with_sizes(entry: Any) -> Any:
    """The whole numbers of memory and device entries are bytes."""
    if not isinstance(entry, dict):
        return entry
    return {k: format_size(v) if type(v) is int and v < 2**63 else v for k, v in entry.items()}


def _output(bundle: BundleData) -> str:
    text = as_displayed(bundle.text("output.log") or "").rstrip()
    if len(text) <= _OUTPUT_TAIL:
        return text
    tail = text[-_OUTPUT_TAIL:]
    return "…\n" + (tail.partition("\n")[2] or tail)
