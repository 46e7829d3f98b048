"""Packs a distributed run into one zip, laid out like an output directory."""

from __future__ import annotations

import hashlib
import os
import zipfile
from collections.abc import Callable
from pathlib import Path

from ..._values.text import well_formed
from .. import archive
from ..archive import GITHUB_LIMIT_BYTES, TOO_LARGE, Packed, Render
from ..layout import INDEX
from ..manifest import PRODUCER
from ..reader import BundleReader
from .first_failure import grouped
from .rank_bundles import RankBundle
from .runs import Run

SIMILAR = "like another rank"
_MOST_IN_FULL = 8
# What the run's page is made from. Of the shared files, one copy of each content is enough.
_COLLECTIVES = "data/collectives.json"
_ALWAYS = ("data/failure.json", "data/environment.json", "data/findings.json", _COLLECTIVES)
_SHARED = ("data/config.json", "data/packages.json")

# Makes the run's views, given the bundles that have a page of their own.
RenderRun = Callable[[Run, set[str]], dict[str, str]]


def pack_run(
    run: Run,
    beside: Path,
    path: str | os.PathLike[str] | None,
    render: Render,
    render_run: RenderRun,
    *,
    with_data: bool = False,
    limit: int = GITHUB_LIMIT_BYTES,
) -> Packed:
    """`beside` is the output directory or the zip that the run was read from."""
    in_full = shown_in_full(run)
    shared = {bundle: archive.as_shared(bundle.reader, with_data) for bundle in in_full}
    readers = {bundle: reader for bundle, (reader, _) in shared.items()}
    left_out = _left_out(run, readers, with_data)
    stamp = _stamp(run)

    def write(partial: Path) -> dict[str, int]:
        with zipfile.ZipFile(partial, "w") as packed:
            packed.comment = stamp
            for name, text in render_run(run, {bundle.flat_name for bundle in in_full}).items():
                content = well_formed(text).encode()
                archive.add_file(packed, name, [content], len(content))
            for bundle in run.bundles:
                views = render if bundle in in_full else None
                prefix = f"{bundle.flat_name}/"
                reader = readers.get(bundle, bundle.reader)
                archive.add_bundle(packed, prefix, reader, left_out[bundle], views)
            return {entry.filename: entry.compress_size for entry in packed.infolist()}

    def shrink(included: dict[str, int], excess: int) -> bool:
        optional = {
            (bundle, name): included[f"{bundle.flat_name}/{name}"]
            for bundle in in_full
            for name in bundle.reader.manifest["files"]
            if f"{bundle.flat_name}/{name}" in included and archive.is_optional(bundle.reader, name)
        }
        dropped = archive.to_drop(optional, excess)
        for bundle, name in dropped:
            left_out[bundle][name] = TOO_LARGE
        return bool(dropped)

    home = beside if beside.is_dir() else beside.parent
    destination = archive.Destination(beside, home, run.name, stamp)
    target, included = archive.write_zip(destination, path, write, shrink, limit)
    reasons = {
        f"{bundle.flat_name}/{name}": why
        for bundle in run.bundles
        for name, why in left_out[bundle].items()
    }
    damaged = (
        f"{bundle.flat_name}/{name}" for bundle in in_full for name in bundle.reader.damaged_files()
    )
    edited = [name for name in damaged if name in included]
    withheld = list(dict.fromkeys(name for _, names in shared.values() for name in names))
    return Packed(target, target.stat().st_size, included, reasons, edited, withheld)


def shown_in_full(run: Run) -> list[RankBundle]:
    """The first to fail, each restart's first, one of each stack and history, then whoever fits."""
    chosen = [run.first, *(round_.first_failure.bundle for round_ in reversed(run.rounds))]
    groups = sorted(grouped(run.first_round.ranks, lambda bundle: bundle.stack), key=len)
    groups += grouped(run.first_round.ranks, lambda bundle: bundle.reader.sha256(_COLLECTIVES))
    chosen += [group[0] for group in groups]
    if len(run.bundles) <= _MOST_IN_FULL:
        chosen += run.bundles
    whole = (bundle for bundle in chosen if bundle is run.first or not _was_cut_down(bundle))
    return list(dict.fromkeys(whole))[:_MOST_IN_FULL]


def _was_cut_down(bundle: RankBundle) -> bool:
    return bundle.reader.is_omitted(INDEX)


def _left_out(
    run: Run, in_full: dict[RankBundle, BundleReader], with_data: bool
) -> dict[RankBundle, dict[str, str]]:
    reasons: dict[RankBundle, dict[str, str]] = {}
    contents: set[str | None] = set()
    for bundle in dict.fromkeys([*in_full, *run.bundles]):
        reader, files = bundle.reader, bundle.reader.manifest["files"]
        shared = [name for name in _SHARED if name in files and reader.has(name)]
        new = [name for name in shared if files[name]["sha256"] not in contents]
        contents.update(files[name]["sha256"] for name in new)
        if bundle in in_full:
            reasons[bundle] = archive.left_out_of(in_full[bundle], with_data)
        else:
            reasons[bundle] = dict.fromkeys(files.keys() - {*_ALWAYS, *new}, SIMILAR)
    return reasons


def _stamp(run: Run) -> bytes:
    info = run.bundles[0].info
    identity = ascii([info.id, info.process, info.time])
    return f"{PRODUCER} run {hashlib.sha256(identity.encode()).hexdigest()[:16]}".encode()
