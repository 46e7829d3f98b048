"""From what a user typed to a bundle."""

import os
from pathlib import Path

from .._values.names import one_line
from ..errors import BundleError
from .numbering import folder_name, looks_like_bundle, numbered_bundles
from .reader import BundleReader

DEFAULT_DIRECTORY = ".artifacts"
BUNDLE_HELP = (
    "a bundle folder, a zip, a number, or an output directory for its newest bundle "
    f"(default: {DEFAULT_DIRECTORY})"
)


def locate(target: str | int | os.PathLike[str] | None = None) -> BundleReader:
    """Open a bundle folder, a zip, a number under .artifacts, or an output directory's newest."""
    path = _as_path(DEFAULT_DIRECTORY if target is None else target)
    if not os.path.isdir(path) or looks_like_bundle(path):
        return BundleReader.open(path)
    bundles = bundles_in(path)
    if not bundles:
        raise BundleError(f"no bundle in {one_line(path)}: `artifacts run SCRIPT` exports one")
    return BundleReader.open(bundles[-1])


def bundles_in(directory: Path) -> list[Path]:
    """Oldest first."""
    try:
        return numbered_bundles(directory)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise BundleError(f"no bundles in {one_line(directory)}: {reason}") from None


def _as_path(target: str | int | os.PathLike[str]) -> Path:
    if isinstance(target, int):
        return Path(DEFAULT_DIRECTORY, folder_name(target))
    if not isinstance(target, str | os.PathLike):
        raise BundleError(f"expected a bundle's path or number, not {type(target).__name__}")
    text = os.fspath(target)
    if text.isascii() and text.isdigit() and len(text) < 10:
        numbered = Path(DEFAULT_DIRECTORY, folder_name(int(text)))
        # A folder of that name in the working directory wins only if it is a bundle.
        if not looks_like_bundle(Path(text)) and (numbered.exists() or not os.path.exists(text)):
            return numbered
    return Path(os.path.expanduser(text))
