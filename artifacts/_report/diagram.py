"""A picture of a model as nested boxes, laid out for diagram.html to draw."""

import re
from dataclasses import dataclass, field

from .._storage.facts import Facts
from .._storage.records import Models
from . import wording
from .module_tree import Node, build_tree

WIDTH = 920
_MAX_MODELS = 6
_MAX_SUSPECTS = 5
_PADDING, _GAP, _HEADER, _CARD = 10, 7, 30, 58
_MIN_CARD, _MAX_CARD = 104, 280
# Labels are in a monospaced font, whose characters are about 0.6 of its size wide.
_CHARACTER, _SMALL_CHARACTER = 7.3, 6.4
# In "in_features=8, out_features=4, bias=True", as torch's layers describe themselves.
_SIZES = re.compile(r"in_features=(\d+), out_features=(\d+)(, bias=True)?")


@dataclass
class Box:
    x: float
    y: float
    width: float
    height: float
    is_group: bool
    name: str
    type: str
    detail: str
    tag: str
    tooltip: str
    mark: str
    holds_mark: bool
    is_repeated: bool


@dataclass
class Diagram:
    label: str
    height: float = 0
    boxes: list[Box] = field(default_factory=list)


def model_diagrams(facts: Facts) -> list[Diagram]:
    section = facts.section("model", Models)
    named = [finding.module for finding in wording.ordered_findings(facts) if finding.module]
    marks = dict.fromkeys(named[:_MAX_SUSPECTS], "noted")
    if facts.cause and facts.cause.module:
        marks[facts.cause.module] = "cause"
    if facts.failure and facts.failure.module is not None:
        marks[facts.failure.module] = "failed"
    diagrams = []
    for index, model in enumerate(section.models[:_MAX_MODELS] if section else ()):
        # Paths outside the first model start with their model's name.
        root = build_tree(model, marks, prefix=model.name if index else "")
        size = wording.plural(root.parameters, "parameter")
        modules = wording.plural(len(model.modules), "module")
        diagram = Diagram(f"{wording.clip(model.name, 80)}: {modules}, {size}")
        diagram.height = _place_group(root, 2, 2, WIDTH - 4, diagram.boxes) + 4
        diagrams.append(diagram)
    return diagrams


def _place_group(node: Node, x: float, y: float, width: float, boxes: list[Box]) -> float:
    """Groups take a whole row, and layers flow like words. Returns the bottom edge."""
    box = _box(node, x, y, width, is_group=True)
    boxes.append(box)
    left, inner = x + _PADDING, width - 2 * _PADDING
    top, used = y + _HEADER, 0.0
    for child in node.children:
        needed = inner if child.children else min(_card_width(child), inner)
        if used and used + needed > inner:
            top, used = top + _CARD + _GAP, 0
        if child.children:
            top = _place_group(child, left, top, inner, boxes) + _GAP
        else:
            boxes.append(_box(child, left + used, top, needed, is_group=False))
            used += needed + _GAP
    bottom = top + (_CARD + _GAP if used else 0) + _PADDING - _GAP
    box.height = bottom - y
    return bottom


def _tag(node: Node) -> str:
    if node.mark:
        return node.mark
    size = wording.count(node.parameters) if node.parameters else ""
    return f"{node.repeat:,} \N{MULTIPLICATION SIGN} {size}".strip() if node.repeat > 1 else size


def _detail(node: Node) -> str:
    if node.hidden:
        return f"{node.hidden:,} inside"
    return _SIZES.sub(r"\1 → \2", wording.first_line(node.extra)).replace(", inplace=False", "")


def _card_width(node: Node) -> float:
    first = len(node.name) * _CHARACTER + (len(_tag(node)) + 2) * _SMALL_CHARACTER
    widest = max(first, len(node.type) * _CHARACTER, min(len(_detail(node)), 26) * _SMALL_CHARACTER)
    return round(min(max(widest + 2 * _PADDING + 1, _MIN_CARD), _MAX_CARD))


def _box(node: Node, x: float, y: float, width: float, *, is_group: bool) -> Box:
    tag = _tag(node)
    room = width - 2 * _PADDING
    beside_tag = max(int((room - (len(tag) + 1) * _SMALL_CHARACTER) / _CHARACTER), 4)
    name = wording.clip(node.name, beside_tag // 2 if is_group else beside_tag)
    type_room = beside_tag - len(name) - 2 if is_group else int(room / _CHARACTER)
    size = wording.plural(node.parameters, "parameter") + (" each" if node.repeat > 1 else "")
    about = f"{node.path.strip('.') or node.name}: {node.type}({node.extra})"
    return Box(
        x=x,
        y=y,
        width=width,
        height=_CARD,
        is_group=is_group,
        name=name,
        type=wording.clip(node.type, type_room),
        detail=wording.clip(_detail(node), int(room / _SMALL_CHARACTER)),
        tag=tag,
        tooltip=f"{wording.clip(about, 300)}, {size}",
        mark=node.mark,
        holds_mark=node.holds_mark,
        is_repeated=node.repeat > 1,
    )
