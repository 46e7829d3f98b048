"""What `show`, `open` and `zip` share for a distributed run."""

from pathlib import Path

from .._containment import say
from .._storage.ranks.run_folder import write_page
from .._storage.ranks.runs import Run
from ..errors import BundleError


def source_of(run: Run) -> Path:
    """The output directory, zip or folder of nodes that the run was read from."""
    reader = run.first.reader
    return run.gathered_in or (reader.path if reader.is_zip else reader.path.parent)


def refresh_page(run: Run) -> Path | None:
    """None if a bundle is in a zip, and for a directory that cannot be written to.

    Every node's directory gets the page, since that is where its ranks' own pages lead.
    """
    if any(bundle.reader.is_zip for bundle in run.bundles):
        return None
    from .._report.run_page import render_run_page

    depths = {b.reader.path.parent: b.name.count("/") + 1 for b in (run.first, *run.bundles)}
    html = {depth: render_run_page(run, above="../" * depth) for depth in set(depths.values())}
    try:
        pages = [write_page(directory, run, html[depth]) for directory, depth in depths.items()]
    except BundleError as error:
        say(f"artifacts: warning: the run's page was not updated: {error}")
        return None
    return pages[0]
