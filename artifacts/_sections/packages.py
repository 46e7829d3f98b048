"""The `packages` section: all that is installed, as `pip freeze` has it, and what the run used."""

import linecache
import re
import sys
from dataclasses import replace
from pathlib import Path

from packaging.version import InvalidVersion, Version

from .._containment import Unavailable, contained
from .._host.imported.loaded import loaded_modules
from .._host.imported.requirements import choose_requirements, requirements_text
from .._host.imported.suppliers import folder_on_path
from .._host.imported.uses import Imports, find_uses
from .._host.installed import InstalledPackage, installed_packages
from .._host.repository import Repository
from .._host.sites import is_user_file
from .._host.source_text import remembered_source
from .._own_imports.scope import first_loaded_for_us
from .._records.failure import Failure
from .._records.libraries import files_on_traceback, modules_without_frames
from .._records.origins import Origins
from .._records.packages import Packages
from .._records.source import Source
from .._scene.scene import Captured, Scene
from .._storage.layout import IMPORTED_REQUIREMENTS, REQUIREMENTS
from .._values.text import printable

_SCP_STYLE = re.compile(r"^([\w.-]+@)?([\w.-]{2,}):/?(?!/)(.*)$")


def capture(scene: Scene) -> Captured:
    cells = (name for name in list(linecache.cache) if is_user_file(name))
    imports = Imports(
        loaded=loaded_modules(),
        ours=first_loaded_for_us() & set(sys.modules),
        sources=[name for name in cells if remembered_source(name) is not None],
    )
    return _captured(scene, scene.packages, imports)


def packages_of_dead_script(scene: Scene, loaded: dict[str, str]) -> Captured:
    """`loaded` is the script's last word on its modules."""
    folders = (folder_on_path(name, file) for name, file in loaded.items())
    return _captured(scene, installed_packages(folders), Imports(loaded, is_complete=False))


def _captured(scene: Scene, installed: list[InstalledPackage], imports: Imports) -> Captured:
    packages = [_with_remote(package) if package.editable else package for package in installed]
    lines = [f"{_requirement(package)}\n" for package in packages if package.key != "pip"]
    record, files = Packages(list(packages)), {REQUIREMENTS: "".join(lines)}
    with contained():
        _add_what_the_bundle_knows(imports, scene)
        uses = find_uses(installed, imports, scene.project_root)
        record.imported = choose_requirements(uses, packages, scene.redactor.text)
        record.imports_are_complete = imports.is_complete
        files[IMPORTED_REQUIREMENTS] = requirements_text(record)
    return Captured(record, dict(files))


def _add_what_the_bundle_knows(imports: Imports, scene: Scene) -> None:
    imports.sources += [file.path for file in (scene.result(Source) or Source()).files]
    failure = scene.result(Failure)
    imports.failing_files = files_on_traceback(failure)
    imports.failing_modules = modules_without_frames(scene.result(Origins))
    if failure is not None and failure.first is not None and failure.first.worker:
        imports.is_complete = False


def _with_remote(package: InstalledPackage) -> InstalledPackage:
    """An editable checkout, named by its remote and commit where it has them."""
    folder = Path(package.origin_path)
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
        folder = printable(package.origin_path)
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
