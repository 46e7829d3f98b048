"""What is installed, as `pip freeze` writes it, in a form that installs on another machine."""

import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging.version import InvalidVersion, Version

from .._containment import Unavailable
from .._host.installed import InstalledPackage
from .._host.repository import Repository
from .._records.packages import Packages
from .._scene.scene import Captured, Scene
from .._values.text import printable

_SCP_STYLE = re.compile(r"^([\w.-]+@)?([\w.-]{2,}):/?(?!/)(.*)$")


def capture(scene: Scene) -> Captured:
    packages = [
        _with_remote(package) if package.editable else package for package in scene.packages
    ]
    lines = [f"{_requirement(package)}\n" for package in packages if package.key != "pip"]
    return Captured(Packages(list(packages)), {"requirements.txt": "".join(lines)})


def _with_remote(package: InstalledPackage) -> InstalledPackage:
    """An editable checkout, named by its remote and commit where it has them."""
    folder = Path(_local_path(package))
    try:
        repository = Repository.containing(folder)
        remotes = repository.remotes()
        commit = repository.commit() if remotes else None
        inside = folder.resolve().relative_to(repository.root).as_posix()
    except (Unavailable, ValueError):
        return package
    if commit is None:
        return package
    remote = _SCP_STYLE.sub(r"ssh://\1\2/\3", remotes.get("origin") or next(iter(remotes.values())))
    if "://" not in remote:
        remote = (repository.root / remote).resolve().as_uri()
    subdirectory = None if inside == "." else inside
    return replace(
        package, origin=f"git+{remote}@{commit}", commit=commit, subdirectory=subdirectory
    )


def _requirement(package: InstalledPackage) -> str:
    pin = _pin(package)
    if package.origin is None:
        return pin
    inside = [f"subdirectory={package.subdirectory}"] if package.subdirectory else []
    if not package.origin.startswith("file:"):
        if package.editable:
            return f"-e {package.origin}#{'&'.join([f'egg={package.name}', *inside])}"
        return "#".join([f"{package.name} @ {package.origin}", *inside])
    # A path of this machine would stop `pip install -r` on every other.
    if package.editable:
        folder = printable(_local_path(package))
        return f"# Editable install with no git remote ({pin})\n# -e {folder}"
    if package.is_folder:
        return f"# Installed from a local folder ({pin})\n# {package.name} @ {package.origin}"
    return f"# Installed from {package.origin}\n{pin}"


def _pin(package: InstalledPackage) -> str:
    try:
        Version(package.version)
    except InvalidVersion:
        return f"{package.name}==={package.version}"
    return f"{package.name}=={package.version}"


def _local_path(package: InstalledPackage) -> str:
    # urllib.request has this too, but importing it loads ssl and http.
    path = unquote(urlsplit(package.origin or "").path, errors="surrogateescape")
    return path[1:] if re.match(r"/[A-Za-z]:/", path) else path
