"""The small config files that the command or the diagnosis names, and the run's whole config."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from ..._storage.bundle_data import BundleData
from .markup import Room, fence, folded, short_code, short_prose

_LANGUAGES = {".json": "json", ".py": "py", ".toml": "toml", ".yaml": "yaml", ".yml": "yaml"}
_MOST_FILES = 3
_LONGEST_FILE = 3000
_LONGEST_CONFIG = 6000


def blocks(bundle: BundleData, room: Room) -> Iterator[str]:
    small = [
        (path, text) for path, text in _named_files(bundle) if len(text) <= room(_LONGEST_FILE)
    ]
    for path, text in small[:_MOST_FILES]:
        yield f"{short_code(path, room(300))}:"
        yield fence(text, len(text), _LANGUAGES.get(PurePosixPath(path).suffix, "text"))
    if bundle.config and bundle.config.note:
        yield short_prose(f"Note: {bundle.config.note}", room(400))
    whole = fence(bundle.text("config.yaml") or "", room(_LONGEST_CONFIG), "yaml", keep="start")
    yield folded("The run's config", whole)


def _named_files(bundle: BundleData) -> Iterator[tuple[str, str]]:
    """By their stem, which is all that `--config-name big` or `model=big` gives of a file."""
    words = bundle.environment.command[1:] if bundle.environment else []
    stems = {PurePosixPath(part).stem for word in words for part in re.split("[=,]", word)}
    blamed = bundle.cause.origin.file if bundle.cause and bundle.cause.origin else None
    for file in bundle.files_read.files if bundle.files_read else ():
        is_named = file.path == blamed or PurePosixPath(file.path).stem in stems
        if is_named and (text := bundle.text(file.copy)) and text.strip():
            yield file.path, text
