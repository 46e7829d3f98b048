"""Reads an autograd graph without running it."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from torch import Tensor, nn

from .._values import peek
from . import internals

MAX_NODES = 200_000
_MAX_LINEAR_NODES = 2000
_SUMS_AND_COPIES = frozenset(
    {"Add", "Sub", "Rsub", "Neg", "Sum", "Mean", "Stack", "Cat", "Clone", "ToCopy"}
    | {"View", "Squeeze", "Unsqueeze"}
)


class StaleSave(NamedTuple):
    """A tensor that backward needs and that has been written since it was saved."""

    node: Any
    attribute: str
    # The tensor as it is now, where this torch gives it.
    tensor: Tensor | None


def is_stale_view(tensor: Tensor) -> bool:
    """Its base was since written, as with FSDP's weights, so `grad_fn` and `is_leaf` raise."""
    try:
        _ = tensor.grad_fn
    except RuntimeError:
        return True
    return False


def node_of(tensor: Tensor) -> Any:
    return None if is_stale_view(tensor) else tensor.grad_fn


def nodes(tensors: Iterable[Tensor]) -> Iterator[Any]:
    """Every node that backward from these tensors would visit, nearest first."""
    found = [tensor.grad_fn for tensor in tensors if tensor.grad_fn is not None]
    seen = set(found)
    for node in found:
        yield node
        for following, _ in node.next_functions:
            if following is not None and following not in seen and len(found) < MAX_NODES:
                seen.add(following)
                found.append(following)


def linear_nodes(tensors: Iterable[Tensor]) -> list[Any]:
    """The nodes of the terms of which these tensors are a weighted sum, and of the sums between."""
    found = [node for tensor in tensors if (node := node_of(tensor)) is not None]
    seen = set(found)
    for node in found:
        kind = node.name().partition("Backward")[0]
        operands = [following for following, _ in node.next_functions]
        is_scaling = kind in ("Mul", "Div") and None in (operands[kind == "Div" :] or [None])
        if (kind in _SUMS_AND_COPIES or is_scaling) and len(found) < _MAX_LINEAR_NODES:
            found += [one for one in dict.fromkeys(operands) if one is not None and one not in seen]
            seen.update(operands)
    return found


def leaves(tensors: Iterable[Tensor]) -> list[Tensor]:
    """The tensors whose `.grad` backward would write."""
    return [node.variable for node in nodes(tensors) if hasattr(node, "variable")]


def learnable_in(value: Any) -> list[Tensor]:
    """The weights that a module's attribute holds: a layer's, or a tensor's own."""
    if peek.is_a(value, nn.Module):
        return [weight for weight in value.parameters() if weight.requires_grad]
    if not peek.is_a(value, Tensor) or not value.requires_grad or is_stale_view(value):
        return []
    if value.grad_fn is None:
        return [value]
    # `nn.Parameter(...).to(device)` or `* 0.1` leaves the parameter behind one node.
    sources = (getattr(node, "variable", None) for node, _ in value.grad_fn.next_functions)
    return [source for source in sources if isinstance(source, nn.Parameter)]


def first_stale_save(tensors: Iterable[Tensor]) -> StaleSave | None:
    """The one that backward meets first: it runs the newest nodes first."""
    by_age = sorted(nodes(tensors), key=lambda node: internals.sequence_number(node) or 0)
    for node in reversed(by_age):
        for attribute, saved in internals.saved_tensors(node):
            try:
                getattr(node, attribute)
            except RuntimeError as error:
                if "inplace" in str(error):
                    tensor = _leaf_described(node, str(error)) if saved is None else saved
                    return StaleSave(node, attribute, tensor)
    return None


def _leaf_described(node: Any, message: str) -> Tensor | None:
    """Older torch does not hand out a stale tensor; a weight is known by its size and version."""
    near = [child for child, _ in node.next_functions if child is not None]
    near += [following for child in near for following, _ in child.next_functions]
    for leaf in (child.variable for child in near if hasattr(child, "variable")):
        sizes = (list(leaf.shape), list(leaf.shape)[::-1])
        is_as_large = any(f" {size}]" in message for size in sizes)
        if is_as_large and f"is at version {internals.version_of(leaf)};" in message:
            found: Tensor = leaf
            return found
    return None
