"""What a `load_state_dict` left out, and which of the tensors that it ignored would have fitted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from types import FrameType
from typing import Any

from torch import Tensor, nn

from ...._host.frames import variables
from ...._host.sites import Site, is_user_file
from ...._values import peek
from ...._values.state_keys import commonest_prefix, layers_of, without_wrappers
from ...._values.text import code, codes

Shapes = dict[str, tuple[int, ...]]

_MAX_KEYS = 20_000
_MAX_VARIABLES = 500


@dataclass
class Load:
    """Names and shapes only, so that it keeps no checkpoint alive."""

    site: Site | None
    model: str
    is_strict: bool
    # The model's parameters, in its order.
    own: Shapes
    # The checkpoint's tensors for which the model has no key.
    ignored: Shapes
    # The checkpoint's entries that hold tensors in their turn.
    nested: list[str]
    # How many entries were passed, apart from the model's own tensors.
    given: int

    def counterparts(self, missing: list[str]) -> dict[str, str]:
        """For missing parameters, an ignored tensor each of the same shape and the same role."""
        added, removed = self._prefixes(missing)
        bare = {without_wrappers(key): key for key in self.ignored}
        pairs = {}
        for key in missing:
            names = (bare.get(without_wrappers(key)), added + key, key.removeprefix(removed))
            fitting = (name for name in names if name and self.ignored.get(name) == self.own[key])
            if name := next(fitting, None):
                pairs[key] = name
        taken, spare = set(pairs.values()), defaultdict(list)
        for key, shape in self.ignored.items():
            if key not in taken:
                spare[_role(key), shape].append(key)
        for key in missing:
            if key not in pairs and (alike := spare[_role(key), self.own[key]]):
                pairs[key] = alike.pop(0)
        return {key: pairs[key] for key in missing if key in pairs}

    def _prefixes(self, missing: list[str]) -> tuple[str, str]:
        """That which the checkpoint has over the model, and the other way round."""
        ignored = self.ignored
        return commonest_prefix(ignored, missing)[0], commonest_prefix(missing, ignored)[0]

    def explain(self, missing: list[str], pairs: dict[str, str]) -> tuple[str, str]:
        """Why they were left out, and what to do about it."""
        if self.nested and not pairs:
            weights = [key for key in self.nested if "optim" not in key and "sched" not in key]
            entry = (weights or self.nested)[0]
            return (
                f"It was given a whole checkpoint, with the tensors in its entry {code(entry)}.",
                f"Pass `checkpoint[{entry!r}]`, and load it with `strict=True`.",
            )
        strictly = "`strict=True` then shows what still differs."
        added, removed = self._prefixes(missing)
        half = len(pairs) / 2
        if added and sum(saved == added + key for key, saved in pairs.items()) > half:
            return (
                f"The checkpoint's keys carry the prefix {code(added)}, which the model's lack.",
                f"Strip it on loading with `key.removeprefix({added!r})`; {strictly}",
            )
        if removed and sum(key == removed + saved for key, saved in pairs.items()) > half:
            return (
                f"The model's keys carry the prefix {code(removed)}, which the checkpoint's lack.",
                f"Load into the submodule {code(removed[:-1])}; {strictly}",
            )
        if self.ignored:
            saved = codes(layers_of(pairs.values() or self.ignored), 2)
            return (
                f"The keys do not match: the checkpoint has {saved}, and the model has "
                f"{codes(layers_of(pairs or missing), 2)}.",
                f"Rename the checkpoint's keys to the model's before loading; {strictly}",
            )
        return (
            "The state dict had no new tensor for any of them: a filter on its keys may have "
            "dropped them all.",
            "Compare the checkpoint's keys with those of `model.state_dict()` before any filter, "
            "and strip or add the prefix by which they differ.",
        )


def _role(key: str) -> str:
    return key.rpartition(".")[2]


def shape_of(tensor: Tensor) -> tuple[int, ...]:
    return () if nn.parameter.is_lazy(tensor) or tensor.is_nested else tuple(tensor.shape)


def entries(value: Any) -> dict[str, Any]:
    """Of a dict, without running a subclass's code."""
    items: Any = dict.items(value) if peek.is_a(value, dict) else ()
    return {key: item for key, item in islice(items, _MAX_KEYS) if type(key) is str}


def tensors_in(value: object) -> dict[str, Tensor]:
    return {key: item for key, item in entries(value).items() if peek.is_a(item, Tensor)}


def unfiltered(given: dict[str, Tensor], frame: FrameType) -> dict[str, Tensor]:
    """The caller's state dict out of which these very tensors were picked, if there is one."""
    if given and is_user_file(frame.f_code.co_filename):
        picked = set(map(id, given.values()))
        for found in _state_dicts(frame):
            if len(found) > len(given) and picked <= set(map(id, found.values())):
                return {key: tensor for key, tensor in found.items() if id(tensor) not in picked}
    return {}


def at_hand(own: Shapes, frame: FrameType) -> dict[str, Tensor]:
    """The caller's state dict whose keys are the model's but for a prefix, if there is one."""
    for found in _state_dicts(frame) if is_user_file(frame.f_code.co_filename) else ():
        alike = max(commonest_prefix(found, own)[1], commonest_prefix(own, found)[1])
        if alike > min(len(own), len(found)) / 2 and own.keys().isdisjoint(found):
            return found
    return {}


def has_empty_dict(frame: FrameType) -> bool:
    found = variables(frame).items() if is_user_file(frame.f_code.co_filename) else ()
    return any(
        peek.is_a(value, dict) and not dict.__len__(value) and not name.startswith("__")
        for name, value in found
    )


def _state_dicts(frame: FrameType) -> Iterator[dict[str, Tensor]]:
    for value in islice(variables(frame).values(), _MAX_VARIABLES):
        for part in (value, *islice(entries(value).values(), 16)):
            if found := tensors_in(part):
                yield found
