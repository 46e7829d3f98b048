"""Reads loss and gradient norm after each backward, and keeps the first step that went bad."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from torch import Tensor, nn

from .._devices import accelerator_for
from .._devices.base import LateRead
from .history import Row, is_bad
from .passes import Pass
from .readings import is_finite, norm_now, norm_on_device, readable_loss, stacked
from .state import RunState

MAX_UNREAD = 4
# The copy of the weights may take this share of the free memory.
_MEMORY_SHARE = 0.25

Culprit = Literal["loss", "gradient"]
_Column = Literal["loss", "grad_norm"]


@dataclass(eq=False)
class BadStep:
    """The pass in which the loss or a gradient first turned non-finite."""

    pass_: Pass
    what: Culprit
    # These keep the model alive for a run that ends without noticing.
    modules: list[nn.Module]
    training: list[tuple[nn.Module, bool]]
    # id(parameter) -> its values before the update; None, with a reason, if they are gone.
    weights: dict[int, Tensor] | None
    reason: str | None
    # The healthy pass before it, if that was small enough to keep.
    before: Pass | None = None
    healthy_since: int = 0


@dataclass
class _Unread:
    row: Row
    pass_: Pass
    names: tuple[_Column, ...]
    values: LateRead


class Health:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self.unread: deque[_Unread] = deque()
        self.bad: BadStep | None = None
        self.recovered_count = 0
        self.last_recovered_step: int | None = None
        self.scaler_skips = 0

    def reads_late(self, tensor: Tensor) -> bool:
        return not tensor.is_cpu and not self._state.sync

    def check(self, pass_: Pass, row: Row, loss: Tensor | None, gradients: list[Tensor]) -> bool:
        """Fill in the row, now or late. Returns whether the step is known to be healthy."""
        if pass_.scaled is not None:
            loss = pass_.scaled[0]
        if loss is not None:
            loss = readable_loss(loss)
        sample = gradients[0] if gradients else loss
        if sample is not None and self.reads_late(sample):
            self._queue(row, pass_, loss, norm_on_device(gradients))
            return False
        if loss is not None:
            row["loss"] = loss.item()
        norm = row["grad_norm"] = norm_now(gradients)
        if pass_.scaled is not None and norm is not None:
            row["grad_norm"] = norm / (float(pass_.scaled[1]) or 1)
        return self._judge(row, pass_)

    def _queue(self, row: Row, pass_: Pass, loss: Tensor | None, norm: Tensor | None) -> None:
        readings: dict[_Column, Tensor] = {} if loss is None else {"loss": loss.detach()}
        if norm is not None:
            scale = None if pass_.scaled is None else pass_.scaled[1].to(norm.device)
            readings["grad_norm"] = norm if scale is None else norm / scale
        if not readings:
            self._judge(row, pass_)
            return
        values = stacked([value.float().reshape(()) for value in readings.values()])
        late = accelerator_for(values.device).read_late(values)
        self.unread.append(_Unread(row, pass_, tuple(readings), late))
        self.read_finished()

    def read_finished(self, *, wait: bool = False) -> None:
        """Take the readings that have arrived. Only one that is several steps old is waited for."""
        while self.unread:
            oldest = self.unread[0]
            must = wait or len(self.unread) > MAX_UNREAD
            try:
                if not must and not oldest.values.has_arrived():
                    return
                values = oldest.values.result()
            except RuntimeError:
                # The device has failed, and the user's next call will say so.
                self.unread.clear()
                return
            self.unread.popleft()
            for name, value in zip(oldest.names, values, strict=True):
                oldest.row[name] = value
            self._judge(oldest.row, oldest.pass_)

    def _judge(self, row: Row, pass_: Pass) -> bool:
        state = self._state
        state.history.add(row)
        if state.on_row is not None:
            state.on_row(row)
        if self.bad is None and math.isfinite((row["loss"] or 0) + (row["grad_norm"] or 0)):
            return True
        what: Culprit | None
        what = "loss" if is_bad(row["loss"]) else "gradient" if is_bad(row["grad_norm"]) else None
        if what == "gradient" and pass_.scaled is not None:
            # The scaler expects these: it skips the update and lowers the scale.
            self.scaler_skips += 1
            row["skipped"] = True
        elif what is not None and self.bad is None:
            self.bad = self._freeze(pass_, what)
        elif what is None and self.bad is not None:
            self._consider_recovery(self.bad)
        return what is None

    def _freeze(self, pass_: Pass, what: Culprit) -> BadStep:
        modules = [module for call in pass_.module_calls if (module := call.target()) is not None]
        parameters = {id(weight): weight for module in modules for weight in module.parameters()}
        parameters |= pass_.loose_parameters
        training = [(part, part.training) for module in modules for part in module.modules()]
        bad = BadStep(pass_, what, modules, training, None, None)
        if self._state.step != pass_.step:
            bad.reason = "the check was read after the update; pass sync=True (--sync) to keep them"
            return bad
        plain = {key: weight for key, weight in parameters.items() if type(weight.data) is Tensor}
        if _fits_in_memory(plain.values()):
            bad.weights = {
                key: weight.detach().to("cpu", copy=True) for key, weight in plain.items()
            }
        else:
            bad.reason = "there was too little free memory to copy them"
        return bad

    def _consider_recovery(self, bad: BadStep) -> None:
        """A script that skips bad batches has moved on, unless the weights took harm."""
        bad.healthy_since += 1
        is_power_of_two = bad.healthy_since & (bad.healthy_since - 1) == 0
        if is_power_of_two and not _any_non_finite(bad.modules):
            self.bad = None
            self.recovered_count += 1
            self.last_recovered_step = bad.pass_.step

    def weights_are_non_finite(self, models: list[nn.Module]) -> bool:
        self.read_finished(wait=True)
        # A model that never trained may hold infinities on purpose.
        trained = self._state.step or self._state.history.count
        return bool(trained) and _any_non_finite(models)


def _any_non_finite(models: list[nn.Module]) -> bool:
    weights = {id(weight): weight for model in models for weight in model.parameters()}
    return not all(is_finite(weight) for weight in weights.values() if weight.requires_grad)


def _fits_in_memory(tensors: Iterable[Tensor]) -> bool:
    import psutil

    size = sum(tensor.numel() * tensor.element_size() for tensor in tensors)
    return size <= psutil.virtual_memory().available * _MEMORY_SHARE
