"""The variables that keep autograd graphs alive, and how much each of them keeps."""

from __future__ import annotations

import dis
import re
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from types import CodeType, FrameType, FunctionType
from typing import Any

from torch import Tensor, nn

from ...._host.sites import Site, is_user_file
from ...._torch import internals, storages
from ...._torch.autograd_graph import node_of
from ...._torch.graph_walk import GraphWalk, saved_by
from ...._torch.modules import own_attributes
from ...._torch.tensor_collections import holdings
from ...._values import peek
from ...places import Place, site_at
from .script_variables import in_frames, user_frames

# A model call with gradients on: the number of its first node, steps and passes so far, its line.
MadeCall = tuple[int, int, int, Place | None]

_SECONDS_TO_WALK = 0.1
_MIN_CALLS = 4
_ENDS_KEPT = 256


@dataclass
class Holder:
    name: str
    tensors: int
    nodes: int
    calls: int
    steps: int
    first_pass: int
    # Without weights, and without data that the script holds anyway.
    saved_bytes: int
    made_at: Place | None
    # The numbers of some of its nodes that save activations.
    ends: frozenset[int | None]


def holders(frame: FrameType, models: list[nn.Module], calls: list[MadeCall]) -> list[Holder]:
    named = [*in_frames(frame), *_attributes(models)]
    found = list(holdings(named, _has_graph))
    # A carried state reaches as far back as the loss that is computed from it, and is older.
    found.sort(key=lambda pair: (-len(pair[1]), _age(node_of(pair[1][-1]))))
    walk, starts = GraphWalk(_SECONDS_TO_WALK), [call[0] for call in calls]
    results = []
    for name, tensors in found:
        if len(_calls_in(walk.new_nodes(tensors), starts)) >= _MIN_CALLS:
            nodes = GraphWalk(_SECONDS_TO_WALK).new_nodes(tensors)
            if made := [calls[index] for index in _calls_in(nodes, starts)]:
                results.append(_measure(name, tensors, nodes, made, named))
    return results


def _calls_in(nodes: list[Any], starts: list[int]) -> list[int]:
    return sorted({bisect_right(starts, _age(n)) - 1 for n in nodes if _is_models(n)} - {-1})


def _measure(
    name: str,
    tensors: list[Tensor],
    nodes: list[Any],
    calls: list[MadeCall],
    named: list[tuple[str, Any]],
) -> Holder:
    leaves = (getattr(one, "variable", None) for node in nodes for one, _ in node.next_functions)
    held = [value for _, value in named if peek.is_tensor(value) and not _has_graph(value)]
    counted = {internals.storage_key(one) for one in (*held, *leaves) if one is not None}
    size, ends = 0, []
    for node in nodes:
        for saved in saved_by([node]):
            if (key := internals.storage_key(saved)) not in counted and key is not None:
                counted.add(key)
                size += 0 if isinstance(saved, nn.Parameter) else storages.footprint(saved)
                ends.append(internals.sequence_number(node))
    return Holder(
        name=name,
        tensors=sum(map(_has_graph, tensors)),
        nodes=len(nodes),
        calls=len(calls),
        steps=len({step for _, step, _, _ in calls}),
        first_pass=calls[0][2],
        saved_bytes=size,
        made_at=Counter(place for *_, place in calls).most_common(1)[0][0],
        ends=frozenset(ends[:: len(ends) // _ENDS_KEPT + 1]),
    )


def storing_site(frame: FrameType, holder: Holder, models: list[nn.Module]) -> Site | None:
    """The first line after the model's call that assigns or fills the holder, if that is clear."""
    made, words = holder.made_at, re.findall(r"\w+", holder.name)
    places = [] if made is None or isinstance(made, Site) else [made]
    places += [(one.f_code, one.f_lasti) for one in user_frames(frame)]
    places += [(code, 0) for code in _methods_of_owner(holder.name, models)]
    # For `meter.sum`, which a method assigns, it is the line that uses `meter`.
    for word in reversed(words):
        is_assigned = holder.tensors == 1 and word == words[-1]
        for code, offset in places:
            if (found := _next_use(code, offset, word, is_assigned=is_assigned)) is not None:
                return site_at((code, found))
    return None


def _methods_of_owner(name: str, models: list[nn.Module]) -> list[CodeType]:
    owner = name.partition("[")[0].rpartition(".")[0]
    parts = (pair for model in models for pair in model.named_modules(prefix=type(model).__name__))
    kinds = [type(part) for path, part in parts if path == owner]
    methods = [one for kind in kinds for one in peek.class_namespace(kind).values()]
    codes = [one.__code__ for one in methods if type(one) is FunctionType]
    users = [one for one in codes if is_user_file(one.co_filename) and one.co_name != "__init__"]
    return sorted(users, key=lambda one: one.co_name != "forward")


def _next_use(code: CodeType, offset: int, word: str, *, is_assigned: bool) -> int | None:
    for one in dis.get_instructions(code):
        names = one.argval if type(one.argval) is tuple else (one.argval,)
        is_named = any(type(name) is str and name == word for name in names)
        is_use = not is_assigned or "STORE" in one.opname or one.opname == "LOAD_CONST"
        if is_named and is_use and _is_from(code, one.offset, offset):
            return one.offset
    return None


def _is_from(code: CodeType, offset: int, start: int) -> bool:
    """`losses.append(model(x))` names the list before the call, on the same line."""
    return offset > start or site_at((code, offset)) == site_at((code, start))


def _attributes(models: list[nn.Module]) -> list[tuple[str, Any]]:
    found = []
    for model in models:
        for path, part in model.named_modules(prefix=type(model).__name__):
            values = [*own_attributes(part), *part.named_buffers(recurse=False)]
            found += [(f"{path}.{name}", value) for name, value in values]
    return found


def _has_graph(tensor: Tensor) -> bool:
    return node_of(tensor) is not None


def _is_models(node: Any) -> bool:
    """One that uses a weight: a sum of losses has nodes of its own between the calls."""
    return any(hasattr(following, "variable") for following, _ in node.next_functions)


def _age(node: Any) -> int:
    return 0 if node is None else internals.sequence_number(node) or 0
