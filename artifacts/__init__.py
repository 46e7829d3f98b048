"""Export a failed PyTorch run as a shareable bundle that names the cause and replays it.

PYTEST_DONT_REWRITE: pytest would rewrite a package that has a plugin, or warn that it cannot.
"""

import sys as _sys

from ._own_imports.loader import guard_our_imports as _guard_our_imports
from ._version import __version__ as __version__
from .errors import ArtifactsError

# Importing `typing` for this alone would cost more than the rest of `import artifacts`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from . import experiment, rng
    from ._collector.collector import DebugArtifacts, export, install
    from ._host.git import get_git_metadata
    from ._lock.determinism import ReproducibilityConfig, set_seed
    from ._lock.lock import ExperimentLock
    from ._lock.signature import compute_experiment_signature, generate_attempt_id
    from ._values.config.canonical import canonicalize_config, config_hash
    from .bundle import Bundle, diff, load

__all__ = [
    "ArtifactsError",
    "Bundle",
    "DebugArtifacts",
    "ExperimentLock",
    "ReproducibilityConfig",
    "canonicalize_config",
    "compute_experiment_signature",
    "config_hash",
    "diff",
    "experiment",
    "export",
    "generate_attempt_id",
    "get_git_metadata",
    "install",
    "load",
    "rng",
    "set_seed",
]

_SUBMODULES = ("experiment", "rng")
_HOMES = {
    "Bundle": ".bundle",
    "DebugArtifacts": "._collector.collector",
    "ExperimentLock": "._lock.lock",
    "ReproducibilityConfig": "._lock.determinism",
    "canonicalize_config": "._values.config.canonical",
    "compute_experiment_signature": "._lock.signature",
    "config_hash": "._values.config.canonical",
    "diff": ".bundle",
    "export": "._collector.collector",
    "generate_attempt_id": "._lock.signature",
    "get_git_metadata": "._host.git",
    "install": "._collector.collector",
    "load": ".bundle",
    "set_seed": "._lock.determinism",
}

_guard_our_imports()


def _load(module: str) -> "Any":
    """Without importlib, which is itself imported through the user's `sys.path`."""
    __import__(__name__ + module)
    return _sys.modules[__name__ + module]


def load_ipython_extension(shell: object) -> None:
    """Called by `%load_ext artifacts`."""
    _load(".integrations.ipython").load_ipython_extension(shell)


def unload_ipython_extension(shell: object) -> None:
    """Called by `%unload_ext artifacts`."""
    _load(".integrations.ipython").unload_ipython_extension(shell)


def __getattr__(name: str) -> object:
    if name in _SUBMODULES:
        return _load(f".{name}")
    if name in _HOMES:
        return getattr(_load(_HOMES[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
