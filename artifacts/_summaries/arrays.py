"""Tensors and arrays as shape, dtype, device, range and counts: never their elements."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from .._records.statistics import TensorStatistics
from .._records.values import ValueSummary
from .._values import peek
from .._values.text import dtype_name

ReadStatistics = Callable[[Any], TensorStatistics | None]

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


def is_array(value: object) -> bool:
    if peek.is_tensor(value) or peek.is_ndarray(value):
        return True
    cls = type(value)
    package = peek.class_module(cls).partition(".")[0]
    return package in _ARRAY_PACKAGES and peek.class_attribute(cls, "shape") is not None


def summarize_array(value: Any, tensor_statistics: ReadStatistics | None) -> ValueSummary:
    layout: tuple[list[Any] | None, str | None, str | None]
    known = TensorStatistics()
    if peek.is_ndarray(value):
        numpy = sys.modules["numpy"]
        array = numpy.ndarray.view(value, numpy.ndarray)
        layout = list(array.shape), str(array.dtype), "cpu"
        known = _ndarray_statistics(numpy, array, is_mapped=peek.is_a(value, numpy.memmap))
    else:
        layout = _shape(value), _named(value, "dtype"), _named(value, "device")
    shape, dtype, device = layout
    requires_grad, grad_fn = False, None
    # Only a tensor that was read has the key with no note in it.
    note: dict[str, Any] = {"note": known.note} if known.note else {}
    if peek.is_tensor(value):
        requires_grad, grad_fn = _autograd_state(value)
        if tensor_statistics and (read := tensor_statistics(value)):
            known, note = read, {"note": read.note}
    summary = ValueSummary(
        type=peek.type_name(value),
        shape=shape,
        dtype=dtype,
        device=device,
        min=known.min,
        max=known.max,
        nan=known.nan,
        inf=known.inf,
        grad_fn=grad_fn,
        requires_grad=requires_grad,
        **note,
    )
    summary.text = _describe(summary)
    return summary


def _shape(value: Any) -> list[int | str] | None:
    """Lazy and nested tensors have no shape, and subclasses may raise anything."""
    with suppress(Exception):
        # int() on a symbolic size would add a guard to the user's compiled graph.
        return [size if type(size) is int else str(size) for size in value.shape]
    return None


def _named(value: Any, attribute: str) -> str | None:
    """A table has no dtype, and would look for a column of that name."""
    if peek.class_attribute(type(value), attribute) is not None:
        with suppress(Exception):
            return dtype_name(getattr(value, attribute))
    return None


def _autograd_state(tensor: Any) -> tuple[bool, str | None]:
    requires_grad, grad_fn = False, None
    # `grad_fn` raises for a view whose base was since written in place.
    with suppress(Exception):
        requires_grad = bool(tensor.requires_grad)
        if tensor.grad_fn is not None:
            grad_fn = peek.type_name(tensor.grad_fn)
    return requires_grad, grad_fn


def _ndarray_statistics(numpy: Any, array: Any, *, is_mapped: bool) -> TensorStatistics:
    if array.dtype.kind not in "biufc":
        return TensorStatistics()
    if array.size > (MAX_MAPPED_ELEMENTS if is_mapped else MAX_SCANNED_ELEMENTS):
        return TensorStatistics(note="too large to scan")
    with numpy.errstate(all="ignore"):
        return _scan(numpy, array)


def _scan(numpy: Any, array: Any) -> TensorStatistics:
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
    return TensorStatistics(min=low, max=high, nan=nan, inf=inf)


def _number(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _describe(array: ValueSummary) -> str:
    shape = "?" if array.shape is None else ", ".join(map(str, array.shape))
    parts = [f"{array.type} {array.dtype or ''}[{shape}] {array.device or ''}".rstrip()]
    if array.min is not None:
        parts.append(f"{_number(array.min)} to {_number(array.max)}")
    if array.nan:
        parts.append(f"{array.nan:,} NaN")
    if array.inf:
        parts.append(f"{array.inf:,} Inf")
    if array.grad_fn:
        parts.append(f"grad_fn={array.grad_fn}")
    elif array.requires_grad:
        parts.append("requires_grad")
    return ", ".join(parts)
