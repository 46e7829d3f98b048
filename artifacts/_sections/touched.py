"""The `touched` section: what went quietly wrong before the error, and the last files read."""

from __future__ import annotations

import time

from .._containment import Unavailable
from .._host.touched.listing import matches_now
from .._host.touched.record import Listing, snapshot
from .._host.user_files import relative_name
from .._records.touched import EmptyListing, FailedChild, FailedImport, FileUse, Touched
from .._scene.scene import Captured, Scene
from .._scene.variable_names import quote

_LAST_READS = 10
_LISTING_SECONDS = 0.4


def capture(scene: Scene) -> Captured:
    if scene.exception is None:
        raise Unavailable("there was no exception")
    touched, root = snapshot(), scene.project_root
    return Captured(
        Touched(
            empty_listings=[
                EmptyListing(relative_name(folder, root), pattern, quote(site, scene))
                for folder, pattern, _, site in _empty(touched.listings)
            ],
            failed_imports=[
                FailedImport(name, quote(site, scene)) for name, site in touched.failed_imports
            ],
            failed_children=[
                FailedChild(scene.redactor.shell_line(command), exit_code, quote(site, scene))
                for command, exit_code, site in touched.failed_children
            ],
            last_reads=[
                FileUse(relative_name(path, root), quote(site, scene))
                for path, site in touched.reads[-_LAST_READS:]
            ],
        )
    )


def _empty(listings: list[Listing]) -> list[Listing]:
    """The latest are tried first, in case time runs out."""
    deadline = time.monotonic() + _LISTING_SECONDS
    return [
        listing
        for listing in reversed(listings)
        if time.monotonic() < deadline and matches_now(listing, most=1) == []
    ][::-1]
