"""A model's modules as a tree that is small enough to draw."""

from __future__ import annotations

import re
from collections import deque
from copy import copy
from dataclasses import dataclass, field, replace

from .._records.model import Model

_MAX_DEPTH = 9
_MAX_CHILDREN = 40
_MAX_PERIOD = 12
# The path of a repeated block, which no module has.
_BLOCK = "."
_DIGITS = re.compile(r"\d+")


@dataclass
class Node:
    """A module, or a stand-in for several: a repeated block, or those that were left out."""

    path: str
    name: str
    type: str = ""
    extra: str = ""
    parameters: int = 0
    children: list[Node] = field(default_factory=list)
    mark: str = ""
    holds_mark: bool = False
    # Equal for modules that are built alike.
    structure: int = 0
    repeat: int = 1
    # How many children are not drawn.
    hidden: int = 0
    # An earlier sibling whose picture stands for this one too.
    like: str = ""


def build_tree(model: Model, marks: dict[str, str], prefix: str = "") -> Node:
    """`marks` gives a word for each path to point out. Marked modules are never folded away."""
    root = Node("", model.name, model.type)
    nodes = {"": root}
    for module in model.modules:
        path = module.path
        node = nodes.get(path)
        if node is None:
            parent = path
            while (parent := parent.rpartition(".")[0]) not in nodes:
                pass
            node = nodes[path] = Node(path, path[len(parent) + 1 :] if parent else path)
            nodes[parent].children.append(node)
        node.type, node.extra, node.parameters = module.type, module.extra, module.total_parameters
    structures: dict[object, int] = {}
    for node in reversed(nodes.values()):
        node.mark = marks.get(".".join(filter(None, (prefix, node.path))), "")
        node.holds_mark = bool(node.mark) or any(child.holds_mark for child in node.children)
        key = (node.type, node.extra, node.parameters, tuple(map(_likeness, node.children)))
        node.structure = structures.setdefault(key, len(structures))
    return root


def _likeness(node: Node) -> tuple[str, int]:
    return _DIGITS.sub("0", node.name), node.structure


def pruned(tree: Node, room: int) -> Node:
    """A copy, opened level by level up to about `room` nodes, and always on the way to a mark."""
    root = copy(tree)
    queue = deque([(root, 0)])
    while queue:
        node, depth = queue.popleft()
        total = len(node.children)
        if not total:
            continue
        if depth >= _MAX_DEPTH:
            node.children, node.hidden = _marked_below(node), total
            continue
        # The children of a repeated block are one period, which is already folded.
        children = [*map(copy, node.children)] if node.path == _BLOCK else _fold(node.children)
        if len(children) <= room or node.holds_mark or node is root:
            node.children = _shorten(children, max(min(room, _MAX_CHILDREN), 8))
            _refer_back(node.children)
            room -= len(node.children)
            queue.extend((child, depth + 1) for child in node.children)
        else:
            node.children, node.hidden = [], total
    return root


def _refer_back(siblings: list[Node]) -> None:
    drawn: dict[int, Node] = {}
    for node in siblings:
        if node.children and not node.holds_mark and node.path != _BLOCK:
            first = drawn.setdefault(node.structure, node)
            if first is not node:
                node.children, node.like = [], first.name


def _marked_below(top: Node) -> list[Node]:
    found, pending = [], list(top.children)
    while pending:
        node = pending.pop()
        pending += [child for child in node.children if child.holds_mark]
        if node.mark:
            name = node.path.removeprefix(top.path + ".")
            found.append(replace(node, name=name, children=[], hidden=len(node.children)))
    return found


def _fold(siblings: list[Node]) -> list[Node]:
    """Draw a repeated module, or a repeated run such as Linear, ReLU, once."""
    keys = [index if node.holds_mark else _likeness(node) for index, node in enumerate(siblings)]
    folded, start = [], 0
    while start < len(siblings):
        period, times = 1, 1
        for size in range(1, min(_MAX_PERIOD + 1, len(keys) - start)):
            if keys[start + size] != keys[start]:
                continue
            run, repeats = keys[start : start + size], 1
            while keys[start + repeats * size : start + (repeats + 1) * size] == run:
                repeats += 1
            # Two small layers say more side by side than folded.
            worthwhile = repeats > 2 or (repeats == 2 and size == 1 and siblings[start].children)
            if worthwhile and size * repeats > period * times:
                period, times = size, repeats
        members = siblings[start : start + period * times]
        node = copy(members[0])
        if times > 1:
            name = f"{node.name} … {members[-1].name}"
            if period > 1:
                size = sum(member.parameters for member in members[:period])
                node = Node(_BLOCK, name, "repeated block", "", size, members[:period])
            node.name, node.repeat = name, times
        folded.append(node)
        start += len(members)
    return folded


def _shorten(siblings: list[Node], most: int) -> list[Node]:
    """Keep both ends of a long list, and each mark with its neighbours."""
    if len(siblings) <= most:
        return siblings
    kept = {*range(most // 2), *range(len(siblings) - most // 4, len(siblings))}
    for index, node in enumerate(siblings):
        if node.holds_mark:
            kept.update(range(max(index - 1, 0), min(index + 2, len(siblings))))
    shortened, previous = [], -1
    for index in sorted(kept):
        if gap := siblings[previous + 1 : index]:
            total = sum(node.parameters * node.repeat for node in gap)
            shortened.append(Node("", "…", f"{len(gap):,} more", parameters=total))
        shortened.append(siblings[index])
        previous = index
    return shortened
