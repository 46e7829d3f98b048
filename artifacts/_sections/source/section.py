"""The user's source: function.txt, and the imported files under source/."""

import hashlib
import linecache
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from ..._containment import Unavailable
from ..._host.edits import changed_since_import
from ..._host.sites import is_user_file
from ..._host.source_text import read_source, remembered_source
from ..._host.tracebacks import error_chain
from ..._host.user_files import (
    cell_name,
    is_pseudo_file,
    main_script,
    module_file,
    real_path,
    relative_name,
)
from ..._records.source import AddedSource, Source, SourceFile
from ..._scene.additions import SourceAddition
from ..._scene.live_frames import callers, chain_positions
from ..._scene.scene import Captured, Scene
from ..._values import peek
from ..._values.redaction.credential_files import is_credential_file
from ..._values.redaction.redactor import Redactor
from ..._values.text import safe_file_name
from ..failure.error_tree import syntax_error_site
from .added_source import snapshot_source

MAX_FILES = 2000
MAX_TOTAL_BYTES = 16 * 2**20
_COMPILED = (".so", ".pyd", ".pyc", ".dylib")
_NUMBER_OR_SWITCH = re.compile(r"(?i)-?\d{0,10}\.?\d{1,10}(e[-+]?\d+)?|true|false|yes|no|on|off")
_AROUND_A_VARIABLE = (('"', '"'), ("'", "'"), ("env:", "}"), ("env:", ","))

# A file's name, and the globals of its module where it has one.
_Files = dict[str, dict[str, Any] | None]
_Contents = dict[str, str | bytes | Path]


def capture(scene: Scene) -> Captured:
    listed, stored = _store(_user_files(scene), scene.project_root)
    variables = _variables_named(stored, scene)
    sources = scene.added(SourceAddition)
    if not sources and scene.root_model is not None:
        sources = [snapshot_source(scene.root_model)]
    if sources:
        stored["function.txt"] = _function_text(sources, scene.redactor)
    added = [AddedSource(source.name, source.text is not None, source.reason) for source in sources]
    return Captured(Source(listed, added, variables), stored)


def source_of_files(paths: Iterable[str | Path], scene: Scene) -> Captured:
    """The section for a process that is gone. Relative names start at the project's root."""
    names, project_root = (str(path) for path in paths), scene.project_root
    located = (name if is_pseudo_file(name) else os.path.join(project_root, name) for name in names)
    listed, stored = _store(dict.fromkeys(filter(_is_source, located)), project_root)
    return Captured(Source(listed, variables=_variables_named(stored, scene)), stored)


def _variables_named(stored: _Contents, scene: Scene) -> list[str]:
    """Such as a seed or a learning rate. Any other text could be a secret."""
    configs = (file.text for file in scene.read_files if file.kind in ("config", "code"))
    text = "\n".join([*map(str, stored.values()), *configs])
    return [
        name
        for name, value in sorted(os.environ.items())
        if _NUMBER_OR_SWITCH.fullmatch(value)
        and any(f"{before}{name}{after}" in text for before, after in _AROUND_A_VARIABLE)
    ]


def _imported_files() -> Iterator[tuple[str, dict[str, Any]]]:
    """Each of the user's imported files, with its module's globals."""
    for module in list(sys.modules.values()):
        filename = module_file(module)
        if filename is None or not _is_source(filename):
            continue
        # Some libraries give their stand-in modules a bare name for a file.
        if os.path.dirname(filename) or os.path.exists(filename):
            yield filename, peek.attributes(module)


def _is_source(filename: str) -> bool:
    return is_user_file(filename) and not filename.endswith(_COMPILED)


def _user_files(scene: Scene) -> _Files:
    """Those nearest to the failure first, in case there are too many."""
    files: _Files = {}
    for error in error_chain(scene.exception):
        if (site := syntax_error_site(error)) and _is_source(site[0]):
            files[site[0]] = None
    for position in (*chain_positions(scene.exception), *callers()):
        if position.is_user:
            files.setdefault(position.filename, position.frame.f_globals)
    script = main_script()
    inside = os.path.join(scene.project_root, "")
    for filename, namespace in sorted(
        _imported_files(), key=lambda file: (file[0] != script, not file[0].startswith(inside))
    ):
        files.setdefault(filename, namespace)
    # A notebook's latest cells are the likeliest to matter.
    for filename in reversed(list(linecache.cache)):
        if _is_source(filename) and remembered_source(filename) is not None:
            files.setdefault(filename, None)
    return files


def _store(files: _Files, project_root: Path) -> tuple[list[SourceFile], _Contents]:
    listed: dict[str, SourceFile] = {}
    stored: _Contents = {}
    taken: set[str] = set()
    size = 0
    for filename, namespace in files.items():
        path = relative_name(filename, project_root)
        if path in listed:
            continue
        entry = listed[path] = SourceFile(path)
        try:
            text = _read_within_limits(filename, namespace, len(stored), size)
        except Unavailable as reason:
            entry.reason = str(reason)
            continue
        size += len(text)
        entry.stored = unique_name(_bundle_name(filename, path), path, taken)
        stored[entry.stored] = text
        if namespace is not None:
            entry.changed_since_import = changed_since_import(filename, namespace)
    return [listed[path] for path in sorted(listed)], stored


def _read_within_limits(
    filename: str, namespace: Mapping[str, Any] | None, count: int, size: int
) -> str:
    if count >= MAX_FILES:
        raise Unavailable(f"the bundle already holds {MAX_FILES:,} source files")
    if size >= MAX_TOTAL_BYTES:
        raise Unavailable(f"the bundle already holds {MAX_TOTAL_BYTES // 2**20} MB of source")
    return read_source(filename, namespace)


def _bundle_name(filename: str, path: str) -> str:
    if is_pseudo_file(filename) or cell_name(filename):
        return f"source/_cells/{safe_file_name(path.strip('<>').replace('[', '-').rstrip(']'))}.py"
    parts = PurePosixPath(path).parts
    if os.path.isabs(path) or ".." in parts:
        if remembered_source(filename) is not None and not os.path.exists(filename):
            return f"source/_cells/{safe_file_name(parts[-1])}"
        # The folders above would name the user's machine.
        parts = ("_outside", *_package_parts(Path(real_path(filename))))
    return "/".join(("source", *map(safe_file_name, parts)))


def _package_parts(file: Path) -> tuple[str, ...]:
    """The file's path from its top-level package down."""
    depth = 1
    for folder in file.parents[:-1]:
        if not os.path.exists(folder / "__init__.py"):
            break
        depth += 1
    return file.parts[-depth:]


def unique_name(name: str, path: str, taken: set[str]) -> str:
    """Names that differ only in case collide too, once the bundle is unpacked on macOS."""
    if name.casefold() in taken:
        stem, suffix = os.path.splitext(name)
        name = f"{stem}-{hashlib.sha256(path.encode()).hexdigest()[:8]}{suffix}"
    taken.add(name.casefold())
    return name


def _function_text(sources: list[SourceAddition], redactor: Redactor) -> str:
    texts = [
        f"# {source.name}: source unavailable ({source.reason})\n"
        if source.text is None
        else redactor.file(source.name, source.text)
        if is_credential_file(source.name)
        else source.text
        for source in sources
    ]
    return "".join(text.rstrip("\n") + "\n\n\n" for text in texts[:-1]) + texts[-1]
