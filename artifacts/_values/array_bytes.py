"""The bytes of a tensor or an array in row-major order, a piece at a time, for hashing."""

import sys
from collections.abc import Iterator
from typing import Any

from . import peek

_CHUNK_ELEMENTS = 2**20


def has_array_bytes(value: Any) -> bool:
    return peek.is_tensor(value) or peek.is_ndarray(value) or peek.is_numpy_scalar(value)


def element_count(array: Any) -> int:
    return int(array.numel() if hasattr(array, "numel") else array.size)


def array_chunks(array: Any) -> Iterator[Any]:
    """Buffers whose content does not depend on the device or the strides."""
    if not hasattr(array, "detach"):
        for piece in _pieces(array):
            yield piece.tobytes()
        return
    torch = sys.modules["torch"]
    for part in _dense_parts(array):
        for piece in _pieces(part):
            flat = torch.empty(piece.numel(), dtype=piece.dtype, device="cpu")
            flat.view(piece.shape).copy_(piece)
            yield flat.view(torch.uint8).numpy().data


def _pieces(array: Any) -> Iterator[Any]:
    size = element_count(array)
    if size <= _CHUNK_ELEMENTS:
        if size:
            yield array
    elif len(array) == 1:
        yield from _pieces(array[0])
    else:
        rows = max(1, _CHUNK_ELEMENTS * len(array) // size)
        for start in range(0, len(array), rows):
            yield from _pieces(array[start : start + rows])


def _dense_parts(tensor: Any) -> list[Any]:
    torch = sys.modules["torch"]
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
        return []
    # A sharded tensor is read where it lies: gathering it would wait for the other ranks.
    tensor = (tensor.to_local() if hasattr(tensor, "to_local") else tensor).detach()
    if tensor.is_nested:
        return list(tensor.unbind())
    if tensor.is_quantized:
        return [tensor.dequantize()]
    if tensor.is_mkldnn:
        return [tensor.to_dense()]
    if tensor.layout != torch.strided:
        sparse = tensor.to_sparse().coalesce()
        return [sparse.indices(), sparse.values()]
    return [tensor]
