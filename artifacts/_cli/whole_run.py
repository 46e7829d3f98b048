"""What `show`, `open` and `zip` share for a distributed run."""

from pathlib import Path

from .._containment import say
from .._storage.ranks.run_folder import write_page
from .._storage.ranks.runs import Run
from ..errors import BundleError


def source_of(run: Run) -> Path:
    """The output directory or zip that the run was read from."""
    reader = run.first.reader
    return reader.path if reader.is_zip else reader.path.parent


def refresh_page(run: Run) -> Path | None:
    """None for a zip, and for a directory that cannot be written to."""
    if run.first.reader.is_zip:
        return None
    from .._report.run_page import render_run_page

    try:
        return write_page(source_of(run), run, render_run_page(run))
    except BundleError as error:
        say(f"artifacts: warning: the run's page was not updated: {error}")
        return None
