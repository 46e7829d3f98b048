"""Seeds the generators, and remembers which seed the run chose."""

import random
import sys
from dataclasses import dataclass
from typing import Any

from .generators import TORCH, StateError


@dataclass
class _Seeding:
    given: int | None = None
    torch_seed: int | None = None


_last_seeding = _Seeding()


def seed_host(given: int, *, python_seed: int, numpy_seed: int, torch_seed: int) -> None:
    import numpy
    import torch

    random.seed(python_seed)
    numpy.random.seed(numpy_seed)
    torch.manual_seed(torch_seed)
    _last_seeding.given, _last_seeding.torch_seed = given, torch_seed


def seed_in_force() -> int | None:
    """The seed that the run chose, through us or through torch; None if it chose none."""
    if not TORCH.is_started():
        return None
    torch_seed = int(sys.modules["torch"].initial_seed())
    if torch_seed == _last_seeding.torch_seed:
        return _last_seeding.given
    # Unseeded, torch starts from a random number far above the seeds that people choose.
    return torch_seed if torch_seed < 2**32 else None


def checked_seed(seed: Any, limit: int) -> int:
    if isinstance(seed, bool) or not hasattr(seed, "__index__") or not 0 <= seed < limit:
        raise StateError(f"the seed must be an integer from 0 to {limit - 1}, not {seed!r}")
    return int(seed)
