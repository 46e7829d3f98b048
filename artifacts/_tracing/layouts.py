"""A tensor's shape and dtype, as bundles write them."""

import torch
from torch import Tensor, nn


def shape_of(tensor: Tensor) -> list[int] | None:
    if tensor.is_nested or nn.parameter.is_lazy(tensor):
        return None
    return list(tensor.shape)


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")
