"""A `load_state_dict` that loaded little or nothing.

A load is judged when the model is next used, since a second try or the next shard may still come.
"""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from torch import Tensor, nn

from ..._torch import internals
from ..._torch.modules import unwrap
from ..._values.state_keys import layers_of, without_wrappers
from ..._values.text import code, codes, plural
from ..tensor_refs import TensorRef
from .measuring import loads
from .measuring.loads import Load
from .measuring.weight_samples import Fingerprint
from .watching.check import Check
from .watching.events import Backward, Call, ModuleCall
from .watching.weak_map import WeakMap
from .watching.wording import line

_MAX_WAITING = 16
_MAX_SNAPSHOTS = 8
# Of the model's values, for layers that come before a loaded one. The second applies if every
# ignored tensor has a place among those left out.
_LARGE_SHARE, _SHARE_IF_ALL_FIT = 0.25, 0.1


@dataclass(eq=False)
class _Gap:
    """The parameters that a load left as they were."""

    load: Load
    left: dict[str, tuple[TensorRef, Fingerprint]]
    # Models that were called since, and have none of them.
    strangers: WeakMap[nn.Module, None] = field(default_factory=WeakMap)

    def tensors(self) -> dict[str, Tensor]:
        found = {key: reference() for key, (reference, _) in self.left.items()}
        return {key: tensor for key, tensor in found.items() if tensor is not None}

    def holds_any(self, identities: Iterable[int]) -> bool:
        return not set(map(id, self.tensors().values())).isdisjoint(identities)

    def is_open(self) -> bool:
        """False if they were since replaced, or filled by other means."""
        living = self.tensors()
        same = [key for key, now in living.items() if self.left[key][1].still_fits(now)]
        return 2 * _values(self.load, same) > _values(self.load, list(living))


class PartialLoad(Check):
    needs = "no call to `load_state_dict` was seen"

    def start(self) -> None:
        self._waiting: deque[_Gap] = deque(maxlen=_MAX_WAITING)
        # Renamed last layers may be a new head, unless the run ends without having trained.
        self._untrained: deque[_Gap] = deque(maxlen=_MAX_WAITING)
        # For `own = model.state_dict(); own.update(filtered); model.load_state_dict(own)`.
        self._handed_out: WeakMap[Tensor, Fingerprint] = WeakMap()
        self._snapshots = 0
        self.run.listen(self, nn.Module, "load_state_dict", after=self._loaded)
        self.run.listen(self, nn.Module, "state_dict", after=self._snapshot)

    def _snapshot(self, call: Call) -> None:
        if len(call.args) > 1 or call.kwargs or self._snapshots >= _MAX_SNAPSHOTS:
            return
        module = call.args[0]
        weights = list(module.parameters())
        used = {id(weight) for model in self.run.names.models() for weight in model.parameters()}
        self._snapshots += 1
        for weight in weights if used.isdisjoint(map(id, weights)) else ():
            self._handed_out[weight] = Fingerprint(weight)

    def _loaded(self, call: Call) -> None:
        self.looked()
        module, state = call.args[0], call.argument(1, "state_dict")
        absent = set(call.result.missing_keys)
        if not (absent or self._waiting or self._untrained or len(self._handed_out)):
            return
        own = dict(module.named_parameters(remove_duplicate=False))
        given = loads.tensors_in(state)
        returned = self._handed_back(own, given)
        # A tied weight needs only one of its keys.
        filled = {id(own[key]) for key in own.keys() - absent - returned}
        for gaps in (self._waiting, self._untrained):
            for gap in [gap for gap in gaps if gap.holds_any(filled)]:
                gaps.remove(gap)
        left = {
            key: weight for key, weight in module.named_parameters() if id(weight) not in filled
        }
        if not left:
            return
        shapes = {key: loads.shape_of(weight) for key, weight in module.named_parameters()}
        new = {key: tensor for key, tensor in given.items() if key not in returned}
        if returned:
            buffers = set(map(internals.storage_key, module.buffers()))
            new = {
                key: one for key, one in new.items() if internals.storage_key(one) not in buffers
            }
        ignored = {key: given[key] for key in call.result.unexpected_keys if key in given}
        if not ignored:
            dropped = (
                loads.unfiltered(new, call.frame) if new else loads.at_hand(shapes, call.frame)
            )
            ignored = {key: tensor for key, tensor in dropped.items() if key not in own}
        if returned and not ignored and not loads.has_empty_dict(call.frame):
            return  # No sign of a filter: a model may be given its own state, to no effect.
        entries = loads.entries(state)
        load = Load(
            site=call.site,
            model=type(unwrap(module)).__name__,
            is_strict=bool(call.argument(2, "strict", True)),
            own=shapes,
            ignored={key: loads.shape_of(tensor) for key, tensor in ignored.items()},
            nested=[key for key, entry in entries.items() if loads.tensors_in(entry)],
            given=len(new),
        )
        # What gave all that it had, as an adapter, a shard or a backbone does, is no mistake.
        if load.ignored or (not filled and (load.nested or not load.given)):
            prints = {key: (TensorRef(weight), Fingerprint(weight)) for key, weight in left.items()}
            self._waiting.append(_Gap(load, prints))

    def _handed_back(self, own: dict[str, Tensor], given: dict[str, Tensor]) -> set[str]:
        """The keys under which the model was given its own tensors, unchanged."""
        notes = {key: self._handed_out.get(weight) for key, weight in own.items() if key in given}
        for weight in own.values():
            self._handed_out.pop(weight)
        return {
            key
            for key, note in notes.items()
            if note is not None
            and _share_memory(own[key], given[key])
            and note.still_fits(own[key])
        }

    def model_starts(self, call: ModuleCall) -> None:
        if not self._waiting:
            return
        for gap in [gap for gap in self._waiting if call.module not in gap.strangers]:
            if gap.tensors() and not gap.holds_any(map(id, call.module.parameters())):
                gap.strangers[call.module] = None
            else:
                self._waiting.remove(gap)
                if gap.is_open():
                    self._judge(gap)

    def backward_returned(self, backward: Backward) -> None:
        self._untrained.clear()

    def conclude(self) -> None:
        while self._untrained:
            gap = self._untrained.popleft()
            self._report(gap.load, list(gap.left), "The model then ran, and was never trained.")

    def _judge(self, gap: _Gap) -> None:
        load, missing = gap.load, list(gap.left)
        pairs = load.counterparts(missing)
        if len(missing) == len(load.own) or (pairs and _were_meant(load, missing, pairs)):
            self._report(load, missing)
        elif len(pairs) == len(missing):
            self._untrained.append(gap)

    def _report(self, load: Load, missing: list[str], remark: str = "") -> None:
        pairs = load.counterparts(missing)
        cause, hint = load.explain(missing, pairs)
        call = code("load_state_dict" + ("" if load.is_strict else "(strict=False)"))
        count, total = len(load.own) - len(missing), plural(len(load.own), "parameter tensor")
        share = _values(load, missing) / (_values(load, list(load.own)) or 1)
        evidence = [
            f"Not loaded, and so left as they were: {codes(layers_of(missing), 3)}, "
            f"{share:.0%} of the model's values."
        ]
        if pairs:
            wanted, saved = next(iter(pairs.items()))
            evidence.append(
                f"For {len(pairs)} of these tensors the checkpoint has an unused one of the same "
                f"shape, such as {code(saved)} for {code(wanted)}."
            )
        self.report(
            "partial-load",
            f"{call} on {line(load.site)} loaded {f'only {count}' if count else 'none'} of the "
            f"{total} of {code(load.model)}. {cause}",
            evidence=[*evidence, remark],
            hint=hint,
            origin=load.site,
            key=load.site,
        )


def _were_meant(load: Load, missing: list[str], pairs: dict[str, str]) -> bool:
    """A new head may have the shape of an old one, but not these traits."""
    if any(without_wrappers(key) == without_wrappers(saved) for key, saved in pairs.items()):
        return True
    keys, left = list(load.own), set(missing)
    loaded = [key for key in keys if key not in left]
    inner = [key for key in keys[: keys.index(loaded[-1])] if key in left]
    paired = _values(load, list(pairs))
    if any(key in pairs for key in inner):
        if len(pairs) == len(load.ignored):
            return paired >= _SHARE_IF_ALL_FIT * _values(load, keys)
        if all(key in pairs for key in inner):
            return paired >= _LARGE_SHARE * _values(load, keys)
    is_whole = len(pairs) in (len(missing), len(load.ignored))
    return is_whole and len(layers_of(pairs)) > 1 and paired > _values(load, loaded)


def _values(load: Load, keys: list[str]) -> int:
    return sum(math.prod(load.own[key]) for key in keys)


def _share_memory(own: Tensor, given: Tensor) -> bool:
    key = internals.storage_key(own)
    return key is not None and key == internals.storage_key(given)


CHECK = PartialLoad
