"""Walks the live autograd graphs for the tensors that their nodes have saved."""

import time
from collections.abc import Iterable
from typing import Any

from torch import Tensor

from . import internals
from .autograd_graph import MAX_NODES, node_of


class GraphWalk:
    """Gives each node once, however many tensors lead to it. It stops short when time is up."""

    def __init__(self, seconds: float) -> None:
        self._seen: set[Any] = set()
        self._seconds = seconds

    def new_nodes(self, tensors: Iterable[Tensor]) -> list[Any]:
        found: list[Any] = []
        deadline = time.thread_time() + self._seconds
        waiting = [node_of(tensor) for tensor in tensors]
        while waiting and len(self._seen) < MAX_NODES and time.thread_time() < deadline:
            node = waiting.pop()
            if node is not None and node not in self._seen and not hasattr(node, "variable"):
                self._seen.add(node)
                found.append(node)
                waiting += [following for following, _ in node.next_functions]
        self._seconds = deadline - time.thread_time()
        return found


def saved_by(nodes: Iterable[Any]) -> list[Tensor]:
    return [tensor for node in nodes for tensor in internals.saved_as_they_are(node)]
