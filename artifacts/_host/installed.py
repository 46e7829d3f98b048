"""The installed distributions and where they came from, read without pip."""

import email
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.metadata import Distribution, distributions
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.utils import canonicalize_name

from .._records.packages import Package
from .repository import without_login
from .sites import LIBRARY_FOLDERS


@dataclass(frozen=True)
class InstalledPackage(Package):
    """Also has what a requirement or a lock needs, which data/packages.json leaves out."""

    commit: str | None = None
    subdirectory: str | None = None
    is_folder: bool = False
    distribution: Distribution | None = field(default=None, compare=False, repr=False)

    @property
    def key(self) -> str:
        return canonicalize_name(self.name)

    @property
    def origin_path(self) -> str:
        # urllib.request has this too, but importing it loads ssl and http.
        path = unquote(urlsplit(self.origin or "").path, errors="surrogateescape")
        return path[1:] if re.match(r"/[A-Za-z]:/", path) else path

    def read(self, name: str) -> str:
        """One of its metadata files; empty if it lacks that."""
        return _text(self.distribution, name) if self.distribution else ""


def installed_packages(other_folders: Iterable[str] = ()) -> list[InstalledPackage]:
    """Sorted by name. Of two with one name, the one that `import` finds.

    `other_folders` are those that another process had put on its path.
    """
    found: dict[str, InstalledPackage] = {}
    added = [folder for folder in dict.fromkeys(other_folders) if folder not in sys.path]
    for folder in _search_path([*added, *sys.path]):
        # An interrupted upgrade leaves two in one folder, which the file system lists in any order.
        for package in sorted(_packages_in(folder), key=lambda package: package.version):
            found.setdefault(package.key, package)
    return [found[key] for key in sorted(found)]


def _search_path(entries: list[str]) -> Iterator[Path]:
    for entry in entries:
        try:
            folder = Path(entry).absolute()
        except (OSError, TypeError):
            continue
        # Importing setuptools or ray puts the copies that they vendor on the path.
        is_vendored = any(part in LIBRARY_FOLDERS for part in folder.parts[:-1])
        if os.path.isdir(folder) and (_is_install_target(folder) or not is_vendored):
            yield folder


def _is_install_target(folder: Path) -> bool:
    return folder.name in LIBRARY_FOLDERS or folder.suffix == ".egg"


def _packages_in(folder: Path) -> Iterator[InstalledPackage]:
    # Elsewhere, an .egg-info is left over from a build, and seen only from its own folder.
    yield from _distributions_in(folder, with_eggs=_is_install_target(folder))
    # `setup.py develop` leaves only a link to the project.
    for link in folder.glob("*.egg-link"):
        with suppress(OSError):
            project = folder / os.fsdecode(link.read_bytes()).partition("\n")[0].strip()
            for package in _distributions_in(project, with_eggs=True):
                yield replace(package, origin=project.as_uri(), editable=True, is_folder=True)


def _distributions_in(folder: Path, *, with_eggs: bool) -> Iterator[InstalledPackage]:
    for distribution in distributions(path=[str(folder)]):
        metadata = _text(distribution, "METADATA")
        if with_eggs and not metadata:
            # The oldest .egg-info is a file, which the empty name stands for.
            metadata = _text(distribution, "PKG-INFO") or _text(distribution, "")
        if package := _named_in(metadata.partition("\n\n")[0]):
            yield _with_origin(replace(package, distribution=distribution), distribution)


@cache
def _named_in(headers: str) -> InstalledPackage | None:
    """`Distribution.metadata` would parse each README too, and every time an export asks."""
    message = email.message_from_string(headers)
    name, version = (message.get(key, "").split() for key in ("Name", "Version"))
    return InstalledPackage(name[0], version[0]) if name and version else None


def _with_origin(package: InstalledPackage, distribution: Distribution) -> InstalledPackage:
    try:
        direct = json.loads(_text(distribution, "direct_url.json"))
        url, vcs = without_login(direct["url"]), direct.get("vcs_info")
        located = replace(
            package,
            origin=f"{vcs['vcs']}+{url}@{vcs['commit_id']}" if vcs else url,
            commit=str(vcs["commit_id"]) if vcs else None,
            subdirectory=direct.get("subdirectory"),
            editable=bool(direct.get("dir_info", {}).get("editable")),
            is_folder="dir_info" in direct,
        )
    except (AttributeError, KeyError, TypeError, ValueError):
        return package
    # conda's packages name a folder on the machine that built them.
    return package if _text(distribution, "INSTALLER").strip() == "conda" else located


def _text(distribution: Distribution, name: str) -> str:
    try:
        return distribution.read_text(name) or ""
    except UnicodeDecodeError as error:
        # An author's name in Latin-1 must not hide the package.
        return error.object.decode(errors="replace")
    except OSError:
        return ""
