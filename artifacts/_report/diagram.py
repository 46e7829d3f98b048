"""A picture of a model as nested boxes, laid out for figures.html to draw."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

from .._storage.bundle_data import BundleData
from .._values.text import plural
from . import wording
from .module_tree import Node, build_tree, pruned

# The width and the preferred height of the picture, for a wide window and for a narrow one.
_WIDE, _NARROW = (1040, 1100), (366, 1500)
# How many boxes to try, until the picture is low enough.
_NODE_BUDGETS = (160, 80, 40, 20)
_MAX_MODELS = 6
_MAX_SUSPECTS = 5
_PADDING, _GAP, _HEADER, _CARD = 9, 7, 28, 58
_MIN_CARD, _MAX_CARD = 92, 280
# Labels are in a monospaced font, whose characters are about 0.6 of its size wide.
_CHARACTER, _SMALL_CHARACTER = 7.3, 6.4
# Torch's layers describe themselves at length, as in "in_features=8, out_features=4, bias=True".
_SIZES = re.compile(r"in_features=(\d+), out_features=(\d+)")
_SQUARE = re.compile(r"\((\d+), \1\)")
_USUAL = re.compile(
    r"(, )?(bias=True|inplace=\w+|eps=1e-\d+|momentum=0.1|\w*affine=True|track_running_stats=True"
    r"|stride=1\b|dilation=1\b|padding=0\b|ceil_mode=False)"
)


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
    wide: list[Box]
    narrow: list[Box]


def model_diagrams(bundle: BundleData) -> list[Diagram]:
    models = bundle.models.models if bundle.models else []
    named = [finding.module for finding in wording.ordered_findings(bundle) if finding.module]
    marks = dict.fromkeys(named[:_MAX_SUSPECTS], "noted")
    if bundle.cause and bundle.cause.module:
        marks[bundle.cause.module] = "cause"
    if bundle.failure and bundle.failure.module is not None:
        marks[bundle.failure.module] = "failed"
    diagrams = []
    for index, model in enumerate(models[:_MAX_MODELS]):
        # Paths outside the first model start with their model's name.
        root = build_tree(model, marks, prefix=model.name if index else "")
        size = plural(root.parameters, "parameter")
        modules = plural(len(model.modules), "module")
        label = f"{wording.clip(model.name, 80)}: {modules}, {size}"
        trees = cache(partial(pruned, root))
        diagrams.append(Diagram(label, _fit(trees, *_WIDE), _fit(trees, *_NARROW)))
    return diagrams


def _fit(trees: Callable[[int], Node], width: float, height: float) -> list[Box]:
    for budget in _NODE_BUDGETS:
        boxes = _lay_out(trees(budget), width - 6)
        if boxes[0].height <= height:
            break
    _move(boxes, 2, 2)
    return boxes


def _lay_out(node: Node, room: float) -> list[Box]:
    """The node's box at the origin, then all that it holds. Children flow like words."""
    if not node.children:
        return [_box(node, min(_card_width(node), room), _CARD)]
    inner = room - 2 * _PADDING
    rows: list[list[list[Box]]] = [[]]
    used = 0.0
    for child in node.children:
        boxes = _lay_out(child, inner)
        if used and used + boxes[0].width > inner:
            rows.append([])
            used = 0
        _move(boxes, _PADDING + used, 0)
        rows[-1].append(boxes)
        used += boxes[0].width + _GAP
    top: float = _HEADER
    for row in rows:
        height = max(boxes[0].height for boxes in row)
        for boxes in row:
            _move(boxes, 0, top)
        top += height + _GAP
    inside = [box for row in rows for boxes in row for box in boxes]
    heading = (len(node.name) + len(node.type) + len(_tag(node)) + 5) * _CHARACTER + _PADDING
    width = round(min(max(heading, *(box.x + box.width for box in inside)) + _PADDING, room))
    return [_box(node, width, top - _GAP + _PADDING), *inside]


def _move(boxes: list[Box], right: float, down: float) -> None:
    for box in boxes:
        box.x += right
        box.y += down


def _tag(node: Node) -> str:
    if node.mark:
        return node.mark
    size = wording.count(node.parameters) if node.parameters else ""
    return f"{node.repeat:,} \N{MULTIPLICATION SIGN} {size}".strip() if node.repeat > 1 else size


def _detail(node: Node) -> str:
    if node.like:
        return f"built like {node.like}"
    if node.hidden:
        return plural(node.hidden, "submodule")
    extra = _SQUARE.sub(r"\1", _SIZES.sub(r"\1 → \2", wording.first_line(node.extra)))
    return _USUAL.sub("", extra).replace("kernel_size", "k").strip(", ")


def _card_width(node: Node) -> float:
    first = len(node.name) * _CHARACTER + (len(_tag(node)) + 2) * _SMALL_CHARACTER
    widest = max(first, len(node.type) * _CHARACTER, min(len(_detail(node)), 32) * _SMALL_CHARACTER)
    return round(min(max(widest + 2 * _PADDING + 1, _MIN_CARD), _MAX_CARD))


def _box(node: Node, width: float, height: float) -> Box:
    is_group = bool(node.children)
    tag = _tag(node)
    room = width - 2 * _PADDING
    beside_tag = max(int((room - (len(tag) + 1) * _SMALL_CHARACTER) / _CHARACTER), 4)
    name = wording.clip(
        node.name, max(beside_tag // 2, beside_tag - len(node.type) - 2) if is_group else beside_tag
    )
    type_room = beside_tag - len(name) - 2 if is_group else int(room / _CHARACTER)
    size = plural(node.parameters, "parameter") + (" each" if node.repeat > 1 else "")
    about = f"{node.path.strip('.') or node.name}: {node.type}({node.extra})"
    return Box(
        x=0,
        y=0,
        width=width,
        height=height,
        is_group=is_group,
        name=name,
        type=wording.clip(node.type, max(type_room, 4)),
        detail=wording.clip(_detail(node), max(int(room / _SMALL_CHARACTER), 4)),
        tag=tag,
        tooltip=f"{wording.clip(about, 300)}, {size}",
        mark=node.mark,
        holds_mark=node.holds_mark,
        is_repeated=node.repeat > 1,
    )
