"""Makes the seeds that NumPy takes from the system repeatable, as for a bare `default_rng()`.

They are derived from one random root. Each is still new and unpredictable, in forked workers too,
but the root alone gives all of them again, however many there were.
"""

import hashlib
import itertools
import os
import sys
from collections.abc import Callable

from .._host.forking import own_fork

_MODULE = "numpy.random.bit_generator"
# A private name, hence looked for before it is replaced.
_SOURCE = "randbits"


class Entropy:
    def __init__(self, root: str) -> None:
        self._root = root
        self._draws = itertools.count()
        self._forks = 0

    def __call__(self, bits: int) -> int:
        digest = hashlib.shake_256(f"{self._root}:{next(self._draws)}".encode())
        return int.from_bytes(digest.digest(bits // 8 + 1), "little") % (1 << bits)

    def count_fork(self) -> None:
        self._forks += 1

    def branch_off(self) -> None:
        self._root, self._forks = f"{self._root}/{self._forks}", 0


def new_root() -> str:
    return os.urandom(16).hex()


def supply(entropy: Entropy) -> Callable[[], None]:
    """Call once `numpy.random` is imported. Returns what undoes it."""
    module, original = sys.modules.get(_MODULE), _source()
    if callable(original):
        setattr(module, _SOURCE, entropy)

    def withdraw() -> None:
        if _source() is entropy:
            setattr(module, _SOURCE, original)

    return withdraw


def _source() -> object:
    return getattr(sys.modules.get(_MODULE), _SOURCE, None)


def _before_fork() -> None:
    # An export's fork is not the run's, and a rerun may not make it.
    if isinstance(source := _source(), Entropy) and not own_fork.is_being_made():
        source.count_fork()


def _in_child() -> None:
    if isinstance(source := _source(), Entropy):
        source.branch_off()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
