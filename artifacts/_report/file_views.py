"""The user's files on a page, and the links that lead to their lines."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from .._records import walks
from .._records.failure import Failure
from .._records.files_read import FileRead
from .._records.site import Place, Site, TrailStep
from .._records.source import SourceFile
from .._storage.bundle_data import BundleData
from . import wording
from .expressions import known_expression
from .listings import Listing, Listings
from .rows import MAX_ROWS

File = TypeVar("File", SourceFile, FileRead)


@dataclass(frozen=True)
class FileView(Generic[File]):
    anchor: str
    file: File
    listing: Listing | None
    # The lines that the traceback passes through.
    marked: set[int]
    # The lines that the summary names.
    cited: set[int]


class FileViews:
    """In each list: the failing file, others in the traceback, those in findings, the rest."""

    def __init__(self, bundle: BundleData, listings: Listings) -> None:
        self._listings = listings
        raised = bundle.failure or Failure()
        self._failure = walks.unwrapped(raised)
        ends = [Place(error.file or "", error.line) for error in (self._failure, raised)]
        frames = [Place(frame.file, frame.line) for frame in walks.all_frames(raised)]
        self._marked, self._cited = _by_file([*ends, *frames]), _by_file(_cited(bundle))
        self._order = {path: index for index, path in enumerate({**self._marked, **self._cited})}
        read = bundle.files_read.files if bundle.files_read else []
        self.sources = [
            self._view(f"file{index}", file, file.stored, is_python=True)
            for index, file in enumerate(
                self._ordered(bundle.source.files if bundle.source else [])
            )
        ]
        self.copies = [
            self._view(f"read{index}", file, file.copy, is_python=file.kind == "code")
            for index, file in enumerate(self._ordered([file for file in read if file.copy]))
        ]

    @property
    def links(self) -> dict[tuple[str, int], str]:
        """The ids of the lines that are on the page: a long file's listing is cut."""
        return {
            (view.file.path, number): f"{view.anchor}-{number}"
            for views in (self.copies, self.sources)
            for view in views
            if view.listing and (view.marked or view.cited)
            for number, _ in view.listing.lines
            if number in view.marked or number in view.cited
        }

    def _ordered(self, files: list[File]) -> list[File]:
        last = len(self._order)
        return sorted(files, key=lambda file: self._order.get(file.path, last))[:MAX_ROWS]

    def _view(
        self, anchor: str, file: File, name: str | None, *, is_python: bool
    ) -> FileView[File]:
        marked, cited = self._marked.get(file.path, set()), self._cited.get(file.path, set())
        failing_line = self._failure.line if file.path == self._failure.file else None
        around = failing_line or min(marked or cited, default=1)
        listing = None
        if name and is_python:
            listing = self._listings.code(name, path=file.path, around=around)
        elif name:
            listing = self._listings.config(name, around=around)
        return FileView(anchor, file, listing, marked, cited)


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
