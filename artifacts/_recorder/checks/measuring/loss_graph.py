"""The end of an autograd graph: what lies between the last layers and the loss."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from ...._torch import autograd_graph
from ...._torch.graph_nodes import kind, sources

# Kinds of node.
SOFTMAXES = frozenset({"Softmax", "LogSoftmax"})
LABEL_LOSSES = frozenset({"NllLoss", "NllLoss2D"})
COPIES = frozenset({"ToCopy", "Clone", "Alias"})
RESHAPES = frozenset({"View", "UnsafeView", "ReshapeAlias", "Squeeze", "Unsqueeze"})
TRANSPOSES = frozenset({"T", "Transpose", "Permute"})
_LAYERS = frozenset(
    {"Addmm", "Mm", "Bmm", "Baddbmm", "Mv", "Linear", "Convolution", "Embedding", "EmbeddingBag"}
    | {"NativeLayerNorm", "NativeBatchNorm", "CudnnBatchNorm", "NativeGroupNorm"}
    | {"CudnnRnn", "MkldnnRnnLayer", "custom CompiledFunction"}
)

_MAX_NODES = 3000
_SAMPLE_SIZE = 1 << 14


class LossGraph:
    """It holds the graph, so a check must not keep one."""

    def __init__(self, losses: list[Tensor]) -> None:
        roots = [node for node in map(autograd_graph.node_of, losses) if node is not None]
        # Nearest to the loss first, each with the nodes that use its result.
        self.users: dict[Any, list[Any]] = {root: [] for root in roots}
        found = list(self.users)
        for node in found:
            if kind(node) in _LAYERS or len(found) > _MAX_NODES:
                continue
            for source, _ in sources(node):
                if source not in self.users:
                    self.users[source] = []
                    found.append(source)
                self.users[source].append(node)

    def of_kind(self, kinds: frozenset[str]) -> list[Any]:
        return [node for node in self.users if kind(node) in kinds]

    def downstream(self, node: Any, passes: Callable[[Any], bool]) -> Iterator[Any]:
        """The first node on each way to the loss that does not pass."""
        found, seen = [node], {node}
        for each in found:
            for user in self.users[each]:
                if user not in seen:
                    seen.add(user)
                    if passes(user):
                        found.append(user)
                    else:
                        yield user

    def is_logged(self, node: Any) -> bool:
        """Whether the logarithm of its values is taken, as a likelihood's is."""
        keeping = COPIES | RESHAPES | {"Add", "Clamp", "ClampMin", "Gather", "Index"}
        ends = self.downstream(node, lambda user: kind(user) in keeping)
        return any(kind(end) in ("Log", "BinaryCrossEntropy") for end in ends)


def upstream(node: Any, kinds: frozenset[str]) -> list[Any]:
    """This node and those before it, up to the first that is not one of these with one source."""
    chain = [node]
    while kind(chain[-1]) in kinds and len(before := sources(chain[-1])) == 1:
        chain.append(before[0][0])
    return chain


def sample(tensor: Tensor, whole: int | None = None) -> Tensor:
    """A corner of it as float32 on the host, which spans all of the dimension `whole`."""
    tensor = tensor.detach()
    room = _SAMPLE_SIZE // (1 if whole is None else max(1, tensor.shape[whole]))
    for dim in reversed(range(tensor.dim())):
        if whole is None or dim != whole % tensor.dim():
            length = min(tensor.shape[dim], max(1, room))
            tensor, room = tensor.narrow(dim, 0, length), room // max(1, length)
    return tensor.to("cpu", torch.float32)


def extremes(values: Tensor) -> tuple[float, float]:
    low, high = values.aminmax()
    return float(low), float(high)


def are_ones(sums: Tensor) -> bool:
    """Within the rounding of half precision."""
    return bool(((sums - 1).abs() < 0.005).all())
