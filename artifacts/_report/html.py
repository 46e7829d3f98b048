"""index.html: a bundle as one offline page."""

import shlex
from dataclasses import dataclass
from typing import Any

from .._records import walks
from .._records.files_read import FilesRead
from .._records.touched import Touched
from .._storage.bundle_data import BundleData
from .._storage.layout import CELL_CHANGES, MEMORY_SNAPSHOT, MINIMAL, PATCH, REPORT
from .._storage.reader import BundleReader
from .._values.text import as_displayed, format_size, shorten
from . import plots, rows, wording
from .collective_tables import own_rows
from .diagram import model_diagrams
from .expressions import known_expression
from .file_views import FileViews
from .listings import Listings
from .memory_view import memory_view
from .page import render_page
from .parameter_table import PAGE_SIZE, parameter_table
from .standing import RunPage, standing_of
from .training import training_of

_MAX_GRAPHS = 200
_MAX_LISTED_SECTIONS = 20
_OUTPUT_TAIL = 30_000
_MAX_COPIED = 200_000


@dataclass(frozen=True)
class ListedSection:
    """One that asks for a heading, and has no template of its own."""

    name: str
    heading: str
    rows: list[tuple[str, str]]
    why_empty: str


def render_html(reader: BundleReader, run_page: RunPage | None = None) -> str:
    """A rank's page links to its run only if that is beside it."""
    bundle = BundleData(reader)
    failure = walks.unwrapped(bundle.failure) if bundle.failure else None
    listings = Listings(bundle)
    minimal = listings.code(MINIMAL)
    files = FileViews(bundle, listings)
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
        standing=standing_of(reader, run_page),
        report=_to_copy(bundle, REPORT),
        sources=files.sources,
        files_read=bundle.files_read if bundle.files_read != FilesRead() else None,
        copies=files.copies,
        links=files.links,
        checks=bundle.checks,
        collectives=own_rows(bundle.collectives),
        added_source=listings.code("function.txt"),
        memory=memory_view(bundle.clues),
        snapshot_file=MEMORY_SNAPSHOT,
        diagrams=model_diagrams(bundle),
        geometry=plots,
        training=training_of(bundle.steps, failure),
        metric_series=series,
        metric_plots=plots.metric_plots(series),
        table=parameter_table(bundle.parameters) if bundle.parameters else None,
        page_size=PAGE_SIZE,
        graphs=[
            (graph, listings.graph(graph.file) if graph.file else None)
            for graph in (bundle.graphs.graphs[:_MAX_GRAPHS] if bundle.graphs else ())
        ],
        replay=bundle.replay,
        minimal=minimal,
        minimal_text=_to_copy(bundle, MINIMAL),
        config=rows.settings_by_source(bundle.config),
        context=rows.settings(bundle.metrics.context) if bundle.metrics else [],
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
        max_rows=rows.MAX_ROWS,
    )


def _to_copy(bundle: BundleData, name: str) -> str | None:
    """A file's text, whole or not at all."""
    return bundle.text(name) if (bundle.reader.size(name) or 0) <= _MAX_COPIED else None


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
        listed[f"listed{index}"] = ListedSection(
            name, shorten(heading, 60), rows.text_rows(data), why_empty
        )
    return listed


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
    return {
        name: rows.text_rows(data) for name, data in {"Machine": machine, **groups}.items() if data
    }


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
