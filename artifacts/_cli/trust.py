"""The check that comes before any verb runs what a bundle holds."""

from collections.abc import Iterable

from .._storage.reader import BundleReader
from ..errors import BundleError
from .printing import some_of


def refuse_edited(reader: BundleReader, names: Iterable[str]) -> None:
    """A file that was added beside the manifest counts as edited too."""
    listed = reader.manifest["files"]
    changed = [
        name
        for name in names
        if reader.is_damaged(name) or (name not in listed and reader.has(name))
    ]
    if changed:
        raise BundleError(
            f"nothing was run: the manifest's hashes do not match {some_of(changed)}, "
            "so the bundle was edited or damaged"
        )
