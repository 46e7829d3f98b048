"""Tells which module each node of an autograd graph belongs to, and sums up what they keep.

A node that takes a weight is of that weight's module. Any other ran between two such nodes, and so
inside the innermost module that holds both.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from itertools import takewhile
from statistics import median_low
from typing import Any

from torch import Tensor, nn

from ...._records.memory import ModuleMemory
from ...._torch import internals
from ...._torch.autograd_graph import node_of
from ...._torch.graph_walk import saved_by
from ...._torch.modules import module_names, unwrap
from ...._values import peek
from .ledger import Ledger

# A module, after those that hold it. Empty outside any model.
Lineage = tuple[nn.Module, ...]

# What a weight may go through on its way to the op that uses it.
_PASSES_ON = re.compile(r"(T|Transpose|Permute|ToCopy|View|Expand|Unsqueeze|Slice)Backward\d*")
_NUMBERED = re.compile(r"(?<![^.])\d+(?![^.])")
_MAX_MODULES = 24


class Owners:
    def __init__(self, models: Mapping[str, nn.Module]) -> None:
        self.paths = module_names(models)
        self._lineages: dict[int, Lineage] = {}
        # By a weight's storage, which a frozen one is saved with too. Tied weights have several.
        self._by_storage: dict[int | None, list[Lineage]] = defaultdict(list)
        for model in models.values():
            self._note((unwrap(model),))
        self._by_storage.pop(None, None)

    def _note(self, lineage: Lineage) -> None:
        module = lineage[-1]
        if id(module) not in self._lineages:
            self._lineages[id(module)] = lineage
            for weight in module.parameters(recurse=False):
                if not nn.parameter.is_lazy(weight):
                    self._by_storage[internals.storage_key(weight)].append(lineage)
            for child in module.children():
                self._note((*lineage, child))

    def lineage_of(self, module: nn.Module | None) -> Lineage:
        return self._lineages.get(id(module), ())

    def of_node(self, node: Any) -> Lineage | None:
        """None if it takes no weight."""
        # A parameter is asked no more than its storage, and a view of one has the same.
        weights = (*_leaves_behind(node), *saved_by([node]))
        found = [self._owner(node, weight) for weight in weights]
        owners = [owner for owner in found if owner is not None]
        return _common(*owners) if owners else None

    def _owner(self, node: Any, weight: Tensor) -> Lineage | None:
        owners = self._by_storage.get(internals.storage_key(weight), [])
        looks_up = "Embedding" in node.name()
        fitting = (one for one in owners if isinstance(one[-1], nn.Embedding) == looks_up)
        return next(fitting, owners[0] if owners else None)

    def calls_in(self, nodes: list[Any]) -> int:
        """How often, at the least, a graph has been through its model."""
        users = (node for node in nodes if not _PASSES_ON.fullmatch(node.name()))
        uses = Counter(id(leaf) for node in users for leaf in _leaves_behind(node))
        return min(uses.values(), default=0)


def _leaves_behind(node: Any) -> Iterator[Tensor]:
    for following, _ in node.next_functions:
        while following is not None and _PASSES_ON.fullmatch(following.name()):
            following = following.next_functions[0][0]
        if hasattr(following, "variable"):
            yield following.variable


def _common(*lineages: Lineage) -> Lineage:
    levels = zip(*lineages, strict=False)
    shared = takewhile(lambda level: all(one is level[0] for one in level), levels)
    return tuple(level[0] for level in shared)


def by_module(
    nodes: list[Any],
    results: list[Tensor],
    running: nn.Module | None,
    owners: Owners,
    ledger: Ledger,
) -> tuple[int, list[ModuleMemory]]:
    """The bytes that these nodes saved and their living `results` take, and the largest parts."""
    nodes = sorted(nodes, key=lambda node: internals.sequence_number(node) or 0)
    weighted = {node: owner for node in nodes if (owner := owners.of_node(node)) is not None}
    places = weighted | _between(nodes, weighted, owners.lineage_of(running))
    kept = [(node, saved_by([node])) for node in places]
    kept += [(node, [result]) for result in results if (node := node_of(result)) is not None]
    sizes: dict[tuple[str | None, str], Counter[str]] = defaultdict(Counter)
    for node, tensors in kept:
        if size := ledger.count(tensors):
            module = (places.get(node) or (None,))[-1]
            kind = "" if module is None else peek.type_name(module)
            sizes[owners.paths.get(id(module)), kind][_op_of(node)] += size
    found = [
        ModuleMemory(path, kind, ops.total(), op=ops.most_common(1)[0][0])
        for (path, kind), ops in sizes.items()
    ]
    largest = sorted(_alike_together(found), key=lambda module: -module.bytes)
    return sum(module.bytes for module in found), largest[:_MAX_MODULES]


def _between(nodes: list[Any], weighted: dict[Any, Lineage], end: Lineage) -> dict[Any, Lineage]:
    """The places of the nodes without weights. `end` is the module that was running."""
    places: dict[Any, Lineage] = {}
    before: Lineage = ()
    waiting: list[Any] = []
    for node in (*nodes, None):
        after = end if node is None else weighted.get(node)
        if after is None:
            waiting.append(node)
        else:
            places |= {one: _in_sequence(one, before, after) for one in waiting}
            before, waiting = after, []
    return places


def _in_sequence(node: Any, before: Lineage, after: Lineage) -> Lineage:
    """A Sequential's order tells which layer without weights came next, such as a ReLU."""
    if len(before) > 1 and isinstance(before[-2], nn.Sequential):
        layers = list(before[-2])
        start = next(at for at, layer in enumerate(layers) if layer is before[-1]) + 1
        following = takewhile(lambda layer: next(layer.parameters(), None) is None, layers[start:])
        named = [one for one in following if peek.type_name(one).lower() in node.name().lower()]
        if len(named) == 1:
            return (*before[:-1], named[0])
    return _common(before, after)


def _op_of(node: Any) -> str:
    return re.sub(r"Backward\d*$", "", node.name().rpartition("::")[2])


def _alike_together(modules: list[ModuleMemory]) -> Iterator[ModuleMemory]:
    """The like blocks of a stack make one row, but for any that keeps far more than most."""
    groups: dict[object, list[ModuleMemory]] = defaultdict(list)
    for module in modules:
        groups[_NUMBERED.sub("*", module.path or ""), module.type].append(module)
    for group in groups.values():
        most = 2 * median_low(module.bytes for module in group)
        yield from (module for module in group if module.bytes > most)
        yield _as_one([module for module in group if module.bytes <= most])


def _as_one(alike: list[ModuleMemory]) -> ModuleMemory:
    first = alike[0]
    if len(alike) == 1:
        return first
    names = list(zip(*((one.path or "").split(".") for one in alike), strict=True))
    path = ".".join(name[0] if len(set(name)) == 1 else "*" for name in names)
    if path == "*":
        numbers = sorted(names[0], key=int)
        path = ", ".join(numbers if len(numbers) < 5 else [*numbers[:2], "…", numbers[-1]])
    return ModuleMemory(path, first.type, sum(one.bytes for one in alike), len(alike), first.op)
