"""Hears of the calls that seed a global generator, or that make one of NumPy's from a seed."""

import random
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

from ...._host.imports import when_imported
from ...._host.sites import Site
from ...._values import peek
from ..watching.check import Check
from ..watching.events import Call
from .generators import NUMPY, PYTHON, TORCH, global_generators

_NEW = "a new NumPy generator"


class Seeding(NamedTuple):
    site: Site
    name: str
    seed: int
    generator: Any


def torch_seeding() -> tuple[object, str]:
    """Where to listen. Dynamo replaces `torch.manual_seed` itself, but only if nobody else has."""
    has_inner = hasattr(torch.random, "_manual_seed_impl")
    return (torch.random, "_manual_seed_impl") if has_inner else (torch, "manual_seed")


def listen_to_seeding(
    check: Check, *, before: Callable[[Site | None, str], None], after: Callable[[Seeding], None]
) -> Callable[[], None]:
    """`before` is told only of torch's and the other global generators. Returns a canceller."""

    def heard(name: str, call: Call) -> None:
        seed: Any = call.argument(int(name == PYTHON), "", next(iter(call.kwargs.values()), None))
        is_whole = type(seed) is int or (peek.is_numpy_scalar(seed) and seed.dtype.kind in "iu")
        if is_whole and (site := call.site) is not None:
            after(Seeding(site, name, int(seed), global_generators().get(name, call.result)))

    def listen(owner: object, function: str, name: str) -> None:
        first = None if name == _NEW else lambda call: before(call.site, name)
        check.run.listen(check, owner, function, before=first, after=partial(heard, name))

    def listen_to_numpy() -> None:
        # Numba knows these functions by their identity at the time of its import.
        if "numba" not in sys.modules:
            listen(sys.modules["numpy.random"], "seed", NUMPY)
            listen(sys.modules["numpy.random"], "default_rng", _NEW)

    listen(*torch_seeding(), TORCH)
    listen(random, "seed", PYTHON)
    return when_imported("numpy.random", listen_to_numpy)
