"""The installed distributions and where they came from, read without pip."""

import json
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .repository import without_login
from .sites import LIBRARY_FOLDERS

_HEADER = re.compile(r"^(name|version):[ \t]*(\S+)", re.IGNORECASE | re.MULTILINE)
_HEADER_BYTES = 2**16


@dataclass(frozen=True)
class Package:
    name: str
    version: str
    # For a VCS, as pip writes it: git+https://host/repo@commit.
    url: str | None = None
    commit: str | None = None
    subdirectory: str | None = None
    editable: bool = False
    is_folder: bool = False

    @property
    def key(self) -> str:
        return normalized(self.name)


def normalized(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def installed_packages() -> list[Package]:
    """Sorted by name. Of two with one name, the one that `import` finds."""
    found: dict[str, Package] = {}
    for folder in _search_path():
        for package in _packages_in(folder):
            found.setdefault(package.key, package)
    return [found[key] for key in sorted(found)]


def _search_path() -> Iterator[Path]:
    for entry in list(sys.path):
        try:
            folder = Path(entry).absolute()
        except (OSError, TypeError):
            continue
        # Importing setuptools or ray puts the copies that they vendor on the path.
        is_vendored = any(part in LIBRARY_FOLDERS for part in folder.parts[:-1])
        if not is_vendored or folder.suffix == ".egg" or folder.name in LIBRARY_FOLDERS:
            yield folder


def _packages_in(folder: Path) -> Iterator[Package]:
    for name in _names_in(folder):
        path = folder / name
        # Elsewhere, an .egg-info is left over from a build, and seen only from its own folder.
        is_installed_egg = name.endswith(".egg-info") and folder.name in LIBRARY_FOLDERS
        if name.endswith(".dist-info") or name == "EGG-INFO" or is_installed_egg:
            yield from _read_package(path, _direct_origin(path))
        elif name.endswith(".egg-link"):
            project = folder / _read(path).partition("\n")[0].strip()
            origin = {"url": project.as_uri(), "editable": True, "is_folder": True}
            for info in _names_in(project):
                if info.endswith(".egg-info"):
                    yield from _read_package(project / info, origin)


def _read_package(path: Path, origin: dict[str, Any]) -> Iterator[Package]:
    # Only the head is read: importlib.metadata parses every README too.
    text = _read(path / "METADATA") or _read(path / "PKG-INFO") or _read(path)
    fields: dict[str, str] = {}
    for header in _HEADER.finditer(text):
        fields.setdefault(header[1].lower(), header[2])
        if len(fields) == 2:
            yield Package(fields["name"], fields["version"], **origin)
            return


def _direct_origin(path: Path) -> dict[str, Any]:
    try:
        record = json.loads(_read(path / "direct_url.json"))
        url, vcs = without_login(record["url"]), record.get("vcs_info")
        origin = {
            "url": f"{vcs['vcs']}+{url}@{vcs['commit_id']}" if vcs else url,
            "commit": str(vcs["commit_id"]) if vcs else None,
            "subdirectory": record.get("subdirectory"),
            "editable": bool(record.get("dir_info", {}).get("editable")),
            "is_folder": "dir_info" in record,
        }
    except (AttributeError, KeyError, TypeError, ValueError):
        return {}
    # conda's packages name a folder on the machine that built them.
    return {} if _read(path / "INSTALLER").strip() == "conda" else origin


def _names_in(folder: Path) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (OSError, ValueError):
        return []


def _read(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.read(_HEADER_BYTES).decode(errors="replace")
    except OSError:
        return ""
