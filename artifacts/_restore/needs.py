"""What the run had and the bundle does not: data files, Hub repositories and variables."""

from __future__ import annotations

import hashlib
import os
import posixpath
import re
from collections.abc import Iterable, Iterator

from .._records.environment import Environment
from .._records.files_read import FileRead
from .._rerun.layout import Layout, OldPath, files_read
from .._storage.bundle_data import BundleData
from .._storage.content import chunks_of
from .._values.redaction.keys import MARKER, is_secret_key
from .._values.text import format_size, plural
from .copies import old_path
from .destination import Destination

# The first two fail without the variable.
_LOOKUP = re.compile(
    rb"""environ\[["'](\w{1,100})["']\](?!\s*=[^=])|\$\{oc\.env:(\w{1,100})\}"""
    rb"""|(?:environ\.get\(["']|getenv\(["']|\$\{oc\.env:)(\w{1,100})"""
)
_ASSIGNMENT = re.compile(rb"""environ(?:\[["'](\w+)["']\]\s*=[^=]|\.setdefault\(["'](\w+))""")
_GIVEN_BY_OTHERS = re.compile(
    r"HOME|PATH|PWD|USER|MASTER_(ADDR|PORT)|(\w+_)?(RANK|WORLD_SIZE)|(SLURM|OMPI|TORCHELASTIC)_\w+"
)


def needed_files(bundle: BundleData, layout: Layout, folder: Destination) -> Iterator[str]:
    named = layout.named_in((bundle.environment or Environment()).command)
    for file in files_read(bundle):
        if file.copy or file.kind == "code":
            continue
        old = old_path(file.path, layout)
        place = layout.place(old)
        facts = [] if file.kind == "data" else [str(file.kind)]
        facts += [] if file.size is None else [format_size(file.size)]
        facts += [f"sha256 {file.sha256[:12]}"] if file.sha256 else []
        if (size := folder.size(place)) is not None:
            if _is_same(file, size, os.path.join(folder.path, place)):
                continue
            facts.append("the repository's file differs")
        yield _where(old, layout, named) + (f" ({', '.join(facts)})" if facts else "")
    for summary in bundle.files_read.folders if bundle.files_read else []:
        where = _where(old_path(summary.path, layout), layout, named, "/")
        yield f"{where} (a folder, with {plural(summary.reads, 'read')} of files in it)"
    if bundle.files_read is None and bundle.touched:
        for name in dict.fromkeys(use.path for use in bundle.touched.last_reads):
            old = old_path(name, layout)
            if folder.size(layout.place(old)) is None:
                yield f"{_where(old, layout, named)} (the run tried to read it)"


def _is_same(file: FileRead, size: int, path: str) -> bool:
    if file.size not in (None, size) or not file.sha256:
        return file.size in (None, size)
    digest = hashlib.sha256()
    with open(path, "rb") as stream:
        for chunk in chunks_of(stream):
            digest.update(chunk)
    return digest.hexdigest() == file.sha256


def _where(old: OldPath, layout: Layout, named: list[OldPath], end: str = "") -> str:
    """Where the rerun will look for it."""
    if old.is_relative_to(layout.top):
        return f"{layout.place(old)}{end}"
    if any(map(old.is_relative_to, named)):
        return f"{old}{end}, there or as {layout.place(old)}{end}"
    if old.is_relative_to(layout.top.parent) and layout.top.parent.name:
        beside = posixpath.join("..", old.relative_to(layout.top.parent))
        return f"{old}{end}, or {beside}{end} if the run's path to it is relative"
    return f"{old}{end}"


def hub_repositories(bundle: BundleData) -> list[str]:
    return [
        f"{each.kind} {each.id}" + (f", revision {each.revision}" if each.revision else "")
        for each in (bundle.files_read.hub if bundle.files_read else [])
    ]


def redacted_variables(bundle: BundleData) -> list[str]:
    variables = (bundle.environment or Environment()).variables
    return [name for name, value in variables.items() if MARKER in str(value)]


def variables_looked_up(bundle: BundleData, contents: Iterable[bytes]) -> list[str]:
    """Those that the files cannot do without, or that are secret. A bundle records neither."""
    wanted, provided = set(), set((bundle.environment or Environment()).variables)
    for content in contents:
        for found in _LOOKUP.finditer(content):
            name = found[found.lastindex or 0].decode()
            if found[3] is None or is_secret_key(name):
                wanted.add(name)
        provided.update(
            found[found.lastindex or 0].decode() for found in _ASSIGNMENT.finditer(content)
        )
    return sorted(name for name in wanted - provided if not _GIVEN_BY_OTHERS.fullmatch(name))
