"""Finds the random generators that a dataset can draw from, and reads their states."""

import random
import sys
import zlib
from collections import deque
from collections.abc import Mapping
from types import FunctionType, GeneratorType, ModuleType
from typing import Any

import torch

from ...._host.frames import variables
from ...._host.sites import is_user_file
from ...._values import peek

_MAX_OBJECTS, _MAX_ITEMS, _MAX_DEPTH = 500, 16, 5
_FETCHING = ("__getitem__", "__getitems__", "__iter__", "__call__")

TORCH, NUMPY, PYTHON = "torch's generator", "NumPy's global generator", "Python's `random`"


def global_generators() -> dict[str, Any]:
    numpy = sys.modules.get("numpy.random")
    return {TORCH: torch.default_generator, PYTHON: random} | ({NUMPY: numpy} if numpy else {})


def is_generator(value: object) -> bool:
    if peek.is_a(value, random.SystemRandom):
        return False
    is_numpys = peek.inherits(value, "numpy", "Generator", "RandomState")
    return is_numpys or peek.is_a(value, torch.Generator, random.Random)


def state_of(generator: Any) -> int:
    if peek.is_a(generator, torch.Generator):
        return zlib.crc32(generator.get_state().numpy())
    if generator is random or peek.is_a(generator, random.Random):
        return hash(generator.getstate()[1])
    is_legacy = hasattr(generator, "get_state")
    state = generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state
    parts = (part.tolist() if peek.is_ndarray(part) else part for part in state["state"].values())
    words = (tuple(part) if isinstance(part, list) else part for part in parts)
    return hash((*words, state.get("has_uint32", 0), state.get("buffer_pos", 0)))


def generators_within(roots: Mapping[str, object]) -> dict[str, Any]:
    """By path. Of a module's variables, those that the user's fetching code names."""
    found: dict[str, Any] = {}
    waiting = deque((name, value, 0) for name, value in roots.items())
    seen = {id(generator) for generator in global_generators().values()}
    while waiting and len(seen) < _MAX_OBJECTS:
        path, value, depth = waiting.popleft()
        if id(value) in seen or peek.is_a(value, ModuleType, type, str, int, float, torch.Tensor):
            continue
        seen.add(id(value))
        if is_generator(value):
            found[path] = value
        elif depth < _MAX_DEPTH:
            waiting += [(name, part, depth + 1) for name, part in _parts(path, value)]
    return found


def _parts(path: str, value: Any) -> list[tuple[str, object]]:
    if type(value) in (list, tuple):
        return [(f"{path}[{n}]", item) for n, item in enumerate(value[:_MAX_ITEMS])]
    if type(value) is GeneratorType:
        return list(variables(value.gi_frame).items()) if value.gi_frame else []
    if type(value) is FunctionType:
        if not is_user_file(value.__code__.co_filename):
            return []
        names = value.__globals__
        return [(name, names[name]) for name in value.__code__.co_names if name in names]
    methods = [(name, peek.class_attribute(type(value), name)) for name in _FETCHING]
    held = [(f"{path}.{name}", part) for name, part in peek.attributes(value).items()]
    return held[:_MAX_OBJECTS] + [pair for pair in methods if type(pair[1]) is FunctionType]
