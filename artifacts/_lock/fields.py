"""What a lock holds, and those fields for this process."""

import platform
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

from .._devices import CUDA
from .._host.installed import InstalledPackage
from .._torch import seeding, torch_facts
from . import sources
from .determinism import settings_in_force


@dataclass(frozen=True, kw_only=True)
class LockFields:
    """In the order in which the file has them."""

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


def describe_process(
    experiment_id: str,
    git: Mapping[str, Any],
    project_root: Path,
    source_files: Iterable[str],
    packages: list[InstalledPackage],
) -> LockFields:
    """A lock without the checksums."""
    build = torch_facts.torch_build(packages)
    return LockFields(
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
        dependencies={package.key: _exact_version(package) for package in packages},
    )


def _exact_version(package: InstalledPackage) -> str:
    """Many commits of a package share one version number."""
    return f"{package.version} @ {package.commit}" if package.commit else package.version
