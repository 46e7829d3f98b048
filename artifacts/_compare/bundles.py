"""Compares two bundles, leaving out noise and what follows from a change that is shown."""

from .._storage.bundle_data import BundleData
from .._storage.reader import BundleReader
from . import machine, settings, source
from .arguments import command_changes
from .changes import Change, Diff, Remarks
from .files import file_changes
from .parameters import parameter_changes
from .ranking import ranked
from .sides import side_of

_COMPARED = ("config", "source", "packages", "environment", "parameters")


def compare(reader_a: BundleReader, reader_b: BundleReader) -> Diff:
    a, b = BundleData(reader_a), BundleData(reader_b)
    remarks = Remarks()
    _note_gaps(a, b, remarks)
    changes = _edits(a, b, remarks)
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
    in_order = tuple(ranked(changes, a, b))
    return Diff(side_of(a), side_of(b), in_order, tuple(remarks.notes), not remarks.has_gaps)


def _edits(a: BundleData, b: BundleData, remarks: Remarks) -> list[Change]:
    """What the user changed: config, code, arguments and the files that were read."""
    config = settings.config_changes(a, b, remarks)
    return [
        *config,
        *source.source_changes(a, b, remarks),
        *command_changes(a, b, config),
        *file_changes(a, b, config, remarks),
    ]


def _note_gaps(a: BundleData, b: BundleData, remarks: Remarks) -> None:
    for name in _COMPARED:
        lacking = [(label, s) for label, s in (("A", a), ("B", b)) if getattr(s, name) is None]
        # Two runs without a config or a model are alike in that.
        if all(side.reader.status_of(name) == "skipped" for side in (a, b)):
            if name == "config":
                remarks.notes.append(f"Neither run has a config ({a.why_missing(name)[:200]}).")
        elif lacking:
            reasons = "; ".join(f"{label}: {side.why_missing(name)}" for label, side in lacking)
            remarks.gap(f"{name} ({reasons[:400]})")
    if (a.files_read is None) != (b.files_read is None):
        remarks.gap("the files that the runs read, which only one bundle lists")
