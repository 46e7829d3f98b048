"""One seed for everything, and torch's determinism settings."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from typing import Any

from .._devices import CUDA
from .._torch import seeding, torch_facts

# NumPy takes no more, and a larger PYTHONHASHSEED stops every child interpreter.
_SEED_LIMIT = 2**32
_CUBLAS_VARIABLE = "CUBLAS_WORKSPACE_CONFIG"
_LOCKED_FLAGS = (
    "deterministic_algorithms",
    "deterministic_warn_only",
    "cudnn_benchmark",
    "cudnn_deterministic",
    "cudnn_allow_tf32",
    "float32_matmul_precision",
)


def set_seed(seed: int) -> None:
    """Give Python, NumPy, torch and child interpreters this seed, and make cuDNN deterministic."""
    seed = seeding.checked_seed(seed, _SEED_LIMIT)
    seeding.seed_host(seed, python_seed=seed, numpy_seed=seed, torch_seed=seed)
    os.environ["PYTHONHASHSEED"] = str(seed)
    CUDA.configure_cudnn(deterministic=True, benchmark=False)


@dataclass(frozen=True)
class ReproducibilityConfig:
    """A seed and torch's determinism flags. Nothing changes until `apply()`."""

    seed: int = 42
    deterministic_algorithms: bool = True
    cudnn_benchmark: bool = False
    cudnn_deterministic: bool = True
    # Warn, rather than raise, when an op has no deterministic form.
    warn_only: bool = False

    def __post_init__(self) -> None:
        seeding.checked_seed(self.seed, _SEED_LIMIT)

    def with_seed(self, seed: int) -> ReproducibilityConfig:
        return replace(self, seed=seed)

    def non_deterministic(self) -> ReproducibilityConfig:
        """The same seed, with torch free to pick its fastest algorithms."""
        return replace(
            self, deterministic_algorithms=False, cudnn_benchmark=True, cudnn_deterministic=False
        )

    def apply(self) -> None:
        """Seed as `set_seed` does, and set the flags. Call it before the first CUDA operation."""
        import torch

        set_seed(self.seed)
        if self.deterministic_algorithms:
            os.environ[_CUBLAS_VARIABLE] = ":4096:8"
        torch.use_deterministic_algorithms(self.deterministic_algorithms, warn_only=self.warn_only)
        CUDA.configure_cudnn(deterministic=self.cudnn_deterministic, benchmark=self.cudnn_benchmark)


def settings_in_force() -> dict[str, Any]:
    """Read back from torch, so that they are true however they were set. Empty without torch."""
    flags = torch_facts.flags()
    if not flags:
        return {}
    settings = {name: flags[name] for name in _LOCKED_FLAGS if name in flags}
    return settings | {"cublas_workspace_config": os.environ.get(_CUBLAS_VARIABLE)}
