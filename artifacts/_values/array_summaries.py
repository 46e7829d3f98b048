"""Tensors and arrays as shape, dtype, device, range and counts: never their elements."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from . import peek
from .text import dtype_name

TensorStatistics = Callable[[Any], Mapping[str, Any] | None]

MAX_SCANNED_ELEMENTS = 2**27
# Scanning a memory map reads it from disk.
MAX_MAPPED_ELEMENTS = 2**20
_CHUNK = 2**18
_ARRAY_PACKAGES = frozenset(
    {
        "cupy",
        "h5py",
        "jax",
        "jaxlib",
        "pandas",
        "polars",
        "pyarrow",
        "scipy",
        "tensorflow",
        "xarray",
    }
)
_STATISTICS = ("min", "max", "nan", "inf")


def is_array(value: object) -> bool:
    if peek.is_tensor(value) or peek.is_ndarray(value):
        return True
    cls = type(value)
    package = peek.class_module(cls).partition(".")[0]
    return package in _ARRAY_PACKAGES and peek.class_attribute(cls, "shape") is not None


def summarize_array(value: Any, tensor_statistics: TensorStatistics | None) -> dict[str, Any]:
    facts: dict[str, Any] = {
        "type": peek.type_name(value),
        **dict.fromkeys(("shape", "dtype", "device", *_STATISTICS, "grad_fn")),
        "requires_grad": False,
    }
    if peek.is_ndarray(value):
        facts.update(_ndarray_facts(value))
    elif peek.is_tensor(value):
        facts.update(_tensor_facts(value, tensor_statistics))
    else:
        facts.update(_layout(value))
    return {**facts, "text": _describe(facts)}


def _layout(value: Any) -> dict[str, Any]:
    """Lazy and nested tensors have no shape, tables no dtype, and subclasses may raise anything."""
    facts: dict[str, Any] = {}
    with suppress(Exception):
        # int() on a symbolic size would add a guard to the user's compiled graph.
        facts["shape"] = [size if type(size) is int else str(size) for size in value.shape]
    for field in ("dtype", "device"):
        if peek.class_attribute(type(value), field) is not None:
            with suppress(Exception):
                facts[field] = dtype_name(getattr(value, field))
    return facts


def _tensor_facts(tensor: Any, tensor_statistics: TensorStatistics | None) -> dict[str, Any]:
    facts = _layout(tensor)
    # `grad_fn` raises for a view whose base was since written in place.
    with suppress(Exception):
        facts["requires_grad"] = bool(tensor.requires_grad)
        if tensor.grad_fn is not None:
            facts["grad_fn"] = peek.type_name(tensor.grad_fn)
    statistics = tensor_statistics(tensor) if tensor_statistics else None
    if statistics:
        facts.update({field: statistics.get(field) for field in (*_STATISTICS, "note")})
    return facts


def _ndarray_facts(value: Any) -> dict[str, Any]:
    numpy = sys.modules["numpy"]
    array = numpy.ndarray.view(value, numpy.ndarray)
    facts = {"shape": list(array.shape), "dtype": str(array.dtype), "device": "cpu"}
    limit = MAX_MAPPED_ELEMENTS if peek.is_a(value, numpy.memmap) else MAX_SCANNED_ELEMENTS
    if array.dtype.kind not in "biufc":
        return facts
    if array.size > limit:
        return {**facts, "note": "too large to scan"}
    with numpy.errstate(all="ignore"):
        return {**facts, **_scan(numpy, array)}


def _scan(numpy: Any, array: Any) -> dict[str, Any]:
    nan = inf = 0
    extremes = []
    flags = ["external_loop", "buffered", "zerosize_ok"]
    for chunk in numpy.nditer(array, flags=flags, buffersize=_CHUNK):
        if array.dtype.kind == "c":
            chunk = numpy.abs(chunk)
        if chunk.dtype.kind == "f":
            finite = chunk[numpy.isfinite(chunk)]
            nans = int(numpy.isnan(chunk).sum())
            nan += nans
            inf += chunk.size - finite.size - nans
            chunk = finite
        if chunk.size:
            plain = float if chunk.dtype.kind == "f" else int
            extremes += [plain(chunk.min()), plain(chunk.max())]
    low, high = min(extremes, default=None), max(extremes, default=None)
    return {"min": low, "max": high, "nan": nan, "inf": inf}


def _number(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _describe(facts: Mapping[str, Any]) -> str:
    shape = "?" if facts["shape"] is None else ", ".join(map(str, facts["shape"]))
    parts = [f"{facts['type']} {facts['dtype'] or ''}[{shape}] {facts['device'] or ''}".rstrip()]
    if facts["min"] is not None:
        parts.append(f"{_number(facts['min'])} to {_number(facts['max'])}")
    if facts["nan"]:
        parts.append(f"{facts['nan']:,} NaN")
    if facts["inf"]:
        parts.append(f"{facts['inf']:,} Inf")
    if facts["grad_fn"]:
        parts.append(f"grad_fn={facts['grad_fn']}")
    elif facts["requires_grad"]:
        parts.append("requires_grad")
    return ", ".join(parts)
