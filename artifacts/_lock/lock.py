"""ExperimentLock: what a run depended on."""

from __future__ import annotations

import os
import platform
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime, timezone
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._containment import Unavailable
from .._devices import CUDA
from .._host.git import get_git_metadata
from .._host.installed import Package, installed_packages
from .._host.repository import Repository
from .._host.user_files import find_project_root
from .._scene.config import shareable_settings
from .._storage.layout import LOCK
from .._storage.reader import BundleReader
from .._torch import seeding, torch_facts
from .._values.config.canonical import config_hash, plain_settings
from .._values.redaction.redactor import Redactor
from ..errors import LockError
from . import lock_file, sources
from .checksums import checksum
from .determinism import settings_in_force

if TYPE_CHECKING:
    from .verification import Verification


@dataclass(frozen=True, kw_only=True)
class ExperimentLock:
    """Make one with `capture` or `load`. A field is None, or empty, where there was nothing."""

    experiment_id: str
    created_at: str | None = None
    git_commit: str | None = None
    git_diff_sha: str | None = None
    python_version: str | None = None
    torch_version: str | None = None
    cuda_version: str | None = None
    cudnn_version: str | None = None
    gpus: list[str] = field(default_factory=list)
    seed: int | None = None
    determinism: dict[str, Any] = field(default_factory=dict)
    config_checksum: str | None = None
    model_checksum: str | None = None
    dataset_checksum: str | None = None
    sources: dict[str, str] = field(default_factory=dict)
    dependencies: dict[str, str] = field(default_factory=dict)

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
        if config is not None:
            config_checksum = config_hash(shareable_settings(plain_settings(config), Redactor()))
        root = _project_root()
        git = get_git_metadata(root)
        files = [] if git["repo_root"] else sources.source_files_under(root)
        return replace(
            describe_process(str(experiment_id), git, root, files),
            config_checksum=config_checksum,
            model_checksum=model_checksum if model is None else checksum(model, "model"),
            dataset_checksum=dataset_checksum if dataset is None else checksum(dataset, "dataset"),
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> ExperimentLock:
        return cls(**lock_file.read(os.fspath(path)))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the lock as YAML, in place of the file that is there."""
        return lock_file.write(Path(path), vars(self))

    def verify(self, *, config: Any = None, model: Any = None, dataset: Any = None) -> Verification:
        """Compare this process with the lock. A checksum is checked if its subject is given."""
        from .verification import Subjects, verify

        return verify(self, Subjects(config, model, dataset), _project_root(), is_the_run=True)


def describe_process(
    experiment_id: str, git: Mapping[str, Any], project_root: Path, source_files: Iterable[str]
) -> ExperimentLock:
    """A lock without the checksums."""
    packages = installed_packages()
    build = torch_facts.torch_build(packages)
    return ExperimentLock(
        experiment_id=experiment_id,
        created_at=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        git_commit=git.get("commit"),
        git_diff_sha=git.get("diff_sha"),
        python_version=platform.python_version(),
        torch_version=build.version,
        cuda_version=build.cuda,
        cudnn_version=torch_facts.cudnn_version(packages),
        gpus=[device.name for device in CUDA.started_devices()],
        seed=seeding.seed_in_force(),
        determinism=settings_in_force(),
        sources=sources.fingerprints(project_root, source_files),
        dependencies={each.key: _exact_version(each) for each in packages},
    )


def _project_root() -> Path:
    """The script's project; for a script outside git, the checkout that it was started in."""
    root = find_project_root()
    for folder in (root, "."):
        with suppress(Unavailable):
            return Repository.containing(folder).root
    return root


def _exact_version(package: Package) -> str:
    """Many commits of a package share one version number."""
    return f"{package.version} @ {package.commit}" if package.commit else package.version


def lock_of(reader: BundleReader) -> ExperimentLock:
    if not reader.has(LOCK):
        raise LockError(f"{reader.path} has no {LOCK}; its export did not get that far")
    name = os.path.join(reader.path, LOCK)
    return ExperimentLock(**lock_file.read(name, reader.read_bytes(LOCK)))
