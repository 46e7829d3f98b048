"""The numbers that are read at every step: loss, gradient norm and learning rate."""

import math
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from .._devices import accelerator_for
from .._torch import internals
from .passes import Pass
from .state import RunState

# Up to this many elements, copying the gradients into one is quicker than an op for each.
_MOST_JOINED = 2**16

_traits = attrgetter("__class__", "is_cpu", "dtype", "layout", "is_nested", "requires_grad")
_OF_USUAL_CPU_GRADIENTS = {(Tensor, True, torch.float32, torch.strided, False, False)}


def _is_readable(tensor: Tensor) -> bool:
    return tensor.is_cpu or accelerator_for(tensor.device).is_readable


def readable_loss(loss: Tensor) -> Tensor | None:
    if type(loss) is not Tensor:
        loss = internals.local_values(loss.detach())
    return loss if _is_readable(loss) and loss.numel() == 1 and loss.is_floating_point() else None


def gradients_of(pass_: Pass, state: RunState, is_whole: bool) -> list[Tensor]:
    """Those of the pass's models and loose parameters.

    If they have none, or backward went on beyond the pass, then the optimizers' too.
    """
    if is_whole and len(pass_.module_calls) == 1 and not pass_.loose_parameters:
        only = pass_.module_calls[0].inventory
        if only is not None and (found := only.gradients()):
            return found
    inventories = {id(call.inventory): call.inventory for call in pass_.module_calls}
    found = [grad for model in inventories.values() if model for grad in model.gradients()]
    others = list(pass_.loose_parameters.values())
    if not (found and is_whole):
        groups = [group for optimizer in state.optimizers() for group in optimizer.param_groups]
        others += [parameter for group in groups for parameter in group["params"]]
    if len(inventories) < 2 and not others:
        return found
    found += [grad for other in others if other.is_leaf and (grad := other.grad) is not None]
    return list({id(grad): grad for grad in found}.values())


def _readable_gradients(gradients: list[Tensor]) -> list[Tensor]:
    dense = [
        gradient
        if type(gradient) is Tensor and not (gradient.is_sparse or gradient.requires_grad)
        else internals.local_values(_summed(gradient.detach()))
        for gradient in gradients
    ]
    return dense if dense and _is_readable(dense[0]) else []


def _summed(gradient: Tensor) -> Tensor:
    """A sparse gradient has a row for each use of an id. On a GPU, adding them up would sync."""
    return gradient.coalesce() if gradient.is_sparse and gradient.is_cpu else gradient


def stacked(scalars: list[Tensor]) -> Tensor:
    try:
        return torch.stack(scalars)
    except RuntimeError:
        # The model spans devices.
        return torch.stack([scalar.to(scalars[-1].device) for scalar in scalars])


def norm_on_device(gradients: list[Tensor]) -> Tensor | None:
    """The norm of all gradients, without waiting for it."""
    dense = _readable_gradients(gradients)
    if not dense:
        return None
    total: Tensor = torch.linalg.vector_norm(stacked(internals.norms(dense)).float())
    return total


def norm_now(gradients: list[Tensor]) -> float | None:
    if set(map(_traits, gradients)) != _OF_USUAL_CPU_GRADIENTS:
        gradients = _readable_gradients(gradients)
        if not gradients:
            return None
        total = math.hypot(*stacked(internals.norms(gradients)).tolist())
    elif sum(map(Tensor.numel, gradients)) <= _MOST_JOINED:
        joined = internals.joined(gradients)
        total = math.sqrt(joined.dot(joined).item())
    else:
        total = math.sqrt(sum(map(_sum_of_squares, gradients)))
    if total == math.inf and all(map(is_finite, gradients)):
        # Only the sum of squares overflowed.
        return math.hypot(*(gradient.cpu().double().norm().item() for gradient in gradients))
    return total


def _sum_of_squares(gradient: Tensor) -> float:
    """On a CPU, `dot` takes half the time of a norm."""
    if not gradient.is_contiguous():
        return float(torch.linalg.vector_norm(gradient).square())
    flat = gradient.view(-1)
    return flat.dot(flat).item()


def is_finite(tensor: Tensor) -> bool:
    if nn.parameter.is_lazy(tensor) or not _is_readable(tensor):
        return True
    if not tensor.is_floating_point() or tensor.element_size() < 2:
        return True
    values = internals.local_values(tensor.detach())
    if type(values) is not Tensor or not values.numel():
        return True
    try:
        return all(math.isfinite(extreme.item()) for extreme in torch.aminmax(values))
    except RuntimeError:
        # The device has failed.
        return True


def learning_rate(optimizer: Any) -> float | None:
    """The largest of the groups' rates. One that lives on a GPU is not worth a sync."""
    largest = None
    for group in optimizer.param_groups:
        rate = group.get("lr")
        if type(rate) is not float:
            if not (isinstance(rate, (float, int)) or (isinstance(rate, Tensor) and rate.is_cpu)):
                continue
            rate = float(rate)
        if largest is None or rate > largest:
            largest = rate
    return largest
