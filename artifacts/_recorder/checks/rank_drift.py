"""Weights that should be replicas of each other, but differ between ranks."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import replace

from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer
from torch.utils.data import DistributedSampler

from ..._diagnosis.across_ranks.replicas import Rank, drift
from ..._records.findings import Finding
from ..._records.rank_prints import Route, Snapshot, WeightPrint
from ..._torch.modules import clean_name
from ..._torch.sharding import stand_ins_among
from ..._values import peek
from .measuring.elements import elements, is_readable, spread
from .measuring.fingerprints import digest
from .measuring.rank_notes import RankCheck, place_of, seat
from .measuring.wrappers import Wrapper, Wrappers, caller_outside, route_of
from .watching.events import Backward, Call, ModuleCall, Update, parameters_of
from .watching.weak_map import WeakMap

_ELEMENTS, _WEIGHTS, _MAX_OWNERS = 32, 6, 3
_FIRST_SNAPSHOTS, _KEPT_SNAPSHOTS, _RAREST = 3, 12, 4096
# Local SGD has averaged its weights by then. A shorter run is judged at its end.
_PATIENT_PASSES, _PATIENT_SECONDS = 32, 40.0
_WATCHED_UPDATES = 1024
_BEST_FIRST: tuple[Route | None, ...] = ("ddp", "no-sync", "bypassed", None)


def _is_snapshot(number: int) -> bool:
    """0 to 4, 6, 8, 12, 16, 24 and so on, the same on every rank."""
    odd_part = number // (number & -number) if number else 1
    return odd_part in (1, 3) or number % _RAREST == 0


class RankDrift(RankCheck):
    needs = "no whole weights were trained on several ranks"
    finding_id = "ranks-drift"

    def start(self) -> None:
        super().start()
        self._wrappers = Wrappers(self)
        self._holders: WeakMap[nn.Module, Wrapper | None] = WeakMap()
        self._optimizers: WeakMap[Optimizer, None] = WeakMap()
        # Those of the last snapshot, and whether their final gradients are still to come.
        self._sampled: WeakMap[Tensor, WeightPrint] = WeakMap()
        self._awaits_update = self._has_ended = False
        self._after_update: WeakMap[Tensor, int] = WeakMap()
        self._began: float | None = None
        self.run.listen(self, Optimizer, "__init__", after=self._optimizer_built)
        self.run.listen(self, DistributedSampler, "__iter__", before=self._sampler_started)
        self.run.listen(self, DistributedDataParallel, "no_sync", before=self._no_sync)

    def _optimizer_built(self, call: Call) -> None:
        self._optimizers[call.args[0]] = None

    def _sampler_started(self, call: Call) -> None:
        shares = peek.attribute(call.args[0], "num_replicas")
        self.prints.has_sharded_data |= shares == (seat() or (0, 0))[1]

    def _no_sync(self, call: Call) -> None:
        if (wrapper := self._wrappers.all.get(call.args[0])) is not None:
            wrapper.no_sync_site = wrapper.no_sync_site or call.site

    def model_starts(self, call: ModuleCall) -> None:
        if not self._wrappers.all or not call.grad_enabled:
            return
        if call.module not in self._holders:
            ddp = self._wrappers.around(call.module)
            self._holders[call.module] = None if ddp is None else self._wrappers.all[ddp]
        wrapper = self._holders[call.module]
        if wrapper is None or wrapper.route == "ddp":
            return
        for ddp in (ddp for ddp, one in self._wrappers.all.items() if one is wrapper):
            route = route_of(call, ddp)
            if _BEST_FIRST.index(route) < _BEST_FIRST.index(wrapper.route):
                wrapper.route, wrapper.site = route, None
                if route == "bypassed":
                    wrapper.site = caller_outside(call.frame, ddp)
                elif route == "no-sync":
                    wrapper.site = wrapper.no_sync_site or call.site

    def backward_returned(self, backward: Backward) -> None:
        self._look_for_averaging()
        if _is_snapshot(backward.number) and seat() is not None:
            self.prints.is_a_stage |= any(loss.numel() > 1 for loss in backward.losses)
            self._take_snapshot(backward.number)
        elif self.prints.snapshots:
            self.exchange_if_due()

    def update_starts(self, update: Update) -> None:
        if self._awaits_update:
            self._awaits_update = False
            self.prints.update = self.prints.update or place_of(update.site)
            for weight, noted in self._sampled.items():
                noted.final_gradient = _gradient_of(weight)
            self.exchange()

    def update_returned(self, update: Update) -> None:
        if self._sampled and update.number < _WATCHED_UPDATES and not self.prints.is_rejoined:
            has_hook = any(vars(ddp).get("_comm_hooks") for ddp, _ in self._wrappers.all.items())
            unsynced = (w for w, noted in self._sampled.items() if has_hook or noted.route != "ddp")
            if (weight := next(unsynced, None)) is not None:
                self._after_update[weight] = digest(elements(weight, _ELEMENTS))

    def conclude(self) -> None:
        self._look_for_averaging()
        self._has_ended = True
        super().conclude()
        self._has_ended = False

    def compare(self, ours: Rank, theirs: Rank) -> Finding | None:
        seconds = time.monotonic() - (self._began or math.inf)
        is_late = self.run.passes >= _PATIENT_PASSES and seconds >= _PATIENT_SECONDS
        return drift(ours, theirs, has_waited=is_late or self._has_ended)

    def _look_for_averaging(self) -> None:
        if self._after_update:
            for weight, then in self._after_update.items():
                self.prints.is_rejoined |= digest(elements(weight, _ELEMENTS)) != then
            self._after_update.clear()

    def _take_snapshot(self, number: int) -> None:
        wrappers = list(self._wrappers.all.items())
        if any(peek.attribute(ddp, "_join_config").enable for ddp, _ in wrappers):
            self.cannot_run("under `Join`, the ranks' steps do not line up")
            return
        optimizers = [optimizer for optimizer, _ in self._optimizers.items()]
        self._sampled.clear()
        for weight, noted in (*self._wrapped(wrappers), *self._others(wrappers, optimizers)):
            values = elements(weight, _ELEMENTS)
            if values and math.isfinite(norm := math.hypot(*values)):
                checksum = sum(value * math.cos(n) for n, value in enumerate(values))
                self._sampled[weight] = replace(
                    noted, norm=norm, checksum=checksum, gradient=_gradient_of(weight)
                )
        if not self._sampled:
            return
        groups = (group for optimizer in optimizers for group in optimizer.param_groups)
        rates = {group["lr"] for group in groups if isinstance(group.get("lr"), (int, float))}
        weights = [noted for _, noted in self._sampled.items()]
        snapshots = self.prints.snapshots
        snapshots.append(Snapshot(number, self.run.step, sorted(map(float, rates))[-4:], weights))
        if len(snapshots) > _KEPT_SNAPSHOTS:
            del snapshots[_FIRST_SNAPSHOTS]
        if optimizers and self.prints.optimizer is None:
            self.prints.optimizer = place_of(self.run.names.built_at(optimizers[0]))
        self._began, self._awaits_update = self._began or time.monotonic(), True
        self.looked()
        if not self.run.step:
            self.exchange()  # This rank may never come to an update.

    def _wrapped(
        self, wrappers: list[tuple[DistributedDataParallel, Wrapper]]
    ) -> Iterator[tuple[Tensor, WeightPrint]]:
        for position, (ddp, wrapper) in enumerate(wrappers[:_MAX_OWNERS]):
            route, site = wrapper.route or "ddp", wrapper.site or self.run.names.built_at(ddp)
            # Under accumulation, the pass that averages is still to come.
            if self.run.step != wrapper.step:
                wrapper.route, wrapper.site, wrapper.step = None, None, self.run.step
            named = [
                (name, weight)
                for name, weight in ddp.module.named_parameters()
                if weight.requires_grad and name not in ddp.parameters_to_ignore
            ]
            for index in spread(len(named), _WEIGHTS) if len(wrapper.ranks) > 1 else ():
                name, weight = named[index]
                noted = WeightPrint(f"ddp {position} {index}", clean_name(name), weight.numel())
                noted.route, noted.group, noted.origin = route, wrapper.ranks[0], place_of(site)
                yield weight, noted

    def _others(
        self, wrappers: list[tuple[DistributedDataParallel, Wrapper]], optimizers: list[Optimizer]
    ) -> Iterator[tuple[Tensor, WeightPrint]]:
        """Where DDP spans only some ranks, what the others hold is not known."""
        if any(len(wrapper.ranks) != (seat() or (0, 0))[1] for _, wrapper in wrappers):
            return
        wrapped = {id(weight) for ddp, _ in wrappers for weight in ddp.parameters()}
        names = self.run.names
        for position, optimizer in enumerate(optimizers[:_MAX_OWNERS]):
            held = list(parameters_of(optimizer))
            if stand_ins_among(held, wrapped) is not None:
                self.cannot_run("weights that are sharded over the ranks rightly differ")
                continue
            held = [w for w in held if w.requires_grad and id(w) not in wrapped and is_readable(w)]
            for index in spread(len(held), _WEIGHTS):
                weight, name = held[index], names.parameter(held[index])
                if name is None and not wrappers:
                    continue
                models = (m for m in names.models() if any(p is weight for p in m.parameters()))
                site = names.built_at(next(models, optimizer))
                noted = WeightPrint(f"optimizer {position} {index}", size=weight.numel())
                noted.name = name or f"parameter of shape {list(weight.shape)}"
                noted.route, noted.origin = "outside" if wrappers else "alone", place_of(site)
                yield weight, noted


def _gradient_of(weight: Tensor) -> int | None:
    values = [] if weight.grad is None else elements(weight.grad, _ELEMENTS)
    return digest(values) if any(values) and math.isfinite(sum(values)) else None


CHECK = RankDrift
