"""ExperimentLock: what a run depended on."""

from __future__ import annotations

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .._containment import Unavailable
from .._host.git import get_git_metadata
from .._host.installed import installed_packages
from .._host.repository import Repository
from .._host.user_files import find_project_root
from .._own_imports.scope import own_imports
from .._scene.config import shareable_settings
from .._storage.layout import LOCK
from .._storage.reader import BundleReader
from .._values.config.canonical import config_hash, plain_settings
from .._values.redaction.redactor import Redactor
from ..errors import LockError
from . import lock_file, sources
from .checksums import checksum
from .fields import LockFields, describe_process
from .verification import Subjects, Verification, verify


@dataclass(frozen=True, kw_only=True)
class ExperimentLock(LockFields):
    """Make one with `capture` or `load`. A field is None, or empty, where there was nothing."""

    @classmethod
    def capture(
        cls,
        experiment_id: str,
        *,
        config: Any = None,
        model: Any = None,
        dataset: Any = None,
        config_checksum: str | None = None,
        model_checksum: str | None = None,
        dataset_checksum: str | None = None,
    ) -> ExperimentLock:
        """Describe this process. Give each subject, or its ready-made checksum, or neither.

        A model or a dataset is a file, a folder, a module, tensors, or a dataset with a length.
        """
        subjects = {"config": config, "model": model, "dataset": dataset}
        ready = {"config": config_checksum, "model": model_checksum, "dataset": dataset_checksum}
        for name, subject in subjects.items():
            if subject is not None and ready[name] is not None:
                raise LockError(f"pass either {name} or {name}_checksum, not both")
        with own_imports():
            if config is not None:
                config_checksum = config_hash(
                    shareable_settings(plain_settings(config), Redactor())
                )
            root = _project_root()
            git = get_git_metadata(root)
            files = [] if git["repo_root"] else sources.source_files_under(root)
            process = describe_process(str(experiment_id), git, root, files, installed_packages())
            return replace(
                ExperimentLock(**vars(process)),
                config_checksum=config_checksum,
                model_checksum=model_checksum if model is None else checksum(model, "model"),
                dataset_checksum=dataset_checksum
                if dataset is None
                else checksum(dataset, "dataset"),
            )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> ExperimentLock:
        return cls(**lock_file.read(os.fspath(path)))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the lock as YAML, in place of the file that is there."""
        return lock_file.write(Path(path), vars(self))

    def verify(self, *, config: Any = None, model: Any = None, dataset: Any = None) -> Verification:
        """Compare this process with the lock. A checksum is checked if its subject is given."""
        with own_imports():
            return verify(self, Subjects(config, model, dataset), _project_root(), is_the_run=True)


def _project_root() -> Path:
    """The script's project; for a script outside git, the checkout that it was started in."""
    root = find_project_root()
    for folder in (root, "."):
        with suppress(Unavailable):
            return Repository.containing(folder).root
    return root


def lock_of(reader: BundleReader) -> ExperimentLock:
    if not reader.has(LOCK):
        raise LockError(f"{reader.path} has no {LOCK}; its export did not get that far")
    name = os.path.join(reader.path, LOCK)
    return ExperimentLock(**lock_file.read(name, reader.read_bytes(LOCK)))
