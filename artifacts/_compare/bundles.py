"""Compares two bundles, leaving out noise and what follows from a change that is shown."""

from collections.abc import Iterator

from .._storage.bundle_data import BundleData
from .._storage.reader import BundleReader
from . import machine, settings, source
from .changes import Change, Diff
from .parameters import parameter_changes
from .ranking import ranked
from .sides import side_of

_COMPARED = ("config", "source", "packages", "environment", "parameters")
_MAX_NAMED = 8


def compare(reader_a: BundleReader, reader_b: BundleReader) -> Diff:
    a, b = BundleData(reader_a), BundleData(reader_b)
    notes = list(_gaps(a, b))
    changes = _edits(a, b, notes)
    packages = machine.package_changes(a, b)
    if not (changes or packages):
        changes += source.added_source_changes(a, b)
    # An edit accounts for a new commit, and for tensors of another shape.
    is_edited = bool(changes)
    if not is_edited:
        changes += source.commit_changes(a, b)
    changes += [*packages, *machine.flag_changes(a, b)]
    seed = list(settings.seed_changes(a, b))
    environment = machine.environment_changes(a, b, [*changes, *seed])
    changes += [change for change in seed if not settings.is_seed_explained(change, changes)]
    changes += [*environment, *parameter_changes(a, b, structure=not is_edited)]
    return Diff(side_of(a), side_of(b), tuple(ranked(changes, a, b)), tuple(notes))


def _edits(a: BundleData, b: BundleData, notes: list[str]) -> list[Change]:
    """What the user changed: config, code and arguments."""
    config = settings.config_changes(a, b)
    labels = [change.name for change in config if settings.is_run_label(change.name)]
    if labels:
        names = ", ".join(labels[:_MAX_NAMED]) + (", …" if labels[_MAX_NAMED:] else "")
        notes.append(f"Left out, since they name a run or its output: {names}.")
    return [
        *(change for change in config if not settings.is_run_label(change.name)),
        *source.source_changes(a, b, notes),
        *settings.command_changes(a, b, config),
    ]


def _gaps(a: BundleData, b: BundleData) -> Iterator[str]:
    for name in _COMPARED:
        lacking = [(label, s) for label, s in (("A", a), ("B", b)) if getattr(s, name) is None]
        # Two runs without a config or a model are alike in that.
        if all(side.reader.status_of(name) == "skipped" for side in (a, b)):
            continue
        if lacking:
            reasons = "; ".join(f"{label}: {side.why_missing(name)}" for label, side in lacking)
            yield f"Not compared: {name} ({reasons[:400]})."
