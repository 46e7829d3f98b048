"""Reads loss and gradient norm after each backward, and keeps the first step that went bad."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from torch import Tensor, nn

from .._devices import accelerator_for
from .._devices.base import LateRead
from .history import Row, is_bad
from .passes import Pass
from .readings import is_finite, norm_now, norm_on_device, readable_loss, stacked

if TYPE_CHECKING:
    from .recorder import Recorder

MAX_UNREAD = 4
# The copy of the weights may take this share of the free memory.
_MEMORY_SHARE = 0.25


@dataclass(eq=False)
class BadStep:
    """The pass in which the loss or a gradient first turned non-finite."""

    record: Pass
    what: str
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
    record: Pass
    names: tuple[str, ...]
    values: LateRead


class Health:
    def __init__(self, recorder: "Recorder") -> None:
        self._recorder = recorder
        self.unread: deque[_Unread] = deque()
        self.bad: BadStep | None = None
        self.recovered_count = 0
        self.last_recovered_step: int | None = None
        self.scaler_skips = 0

    def reads_late(self, tensor: Tensor) -> bool:
        return not tensor.is_cpu and not self._recorder.sync

    def check(self, record: Pass, row: Row, loss: Tensor | None, gradients: list[Tensor]) -> bool:
        """Fill in the row, now or late. Returns whether the step is known to be healthy."""
        if record.scaled is not None:
            loss = record.scaled[0]
        if loss is not None:
            loss = readable_loss(loss)
        sample = gradients[0] if gradients else loss
        if sample is not None and self.reads_late(sample):
            self._queue(row, record, loss, norm_on_device(gradients))
            return False
        if loss is not None:
            row["loss"] = loss.item()
        norm = row["grad_norm"] = norm_now(gradients)
        if record.scaled is not None and norm is not None:
            row["grad_norm"] = norm / (float(record.scaled[1]) or 1)
        return self._judge(row, record)

    def _queue(self, row: Row, record: Pass, loss: Tensor | None, norm: Tensor | None) -> None:
        readings = {} if loss is None else {"loss": loss.detach()}
        if norm is not None:
            scale = None if record.scaled is None else record.scaled[1].to(norm.device)
            readings["grad_norm"] = norm if scale is None else norm / scale
        if not readings:
            self._judge(row, record)
            return
        values = stacked([each.float().reshape(()) for each in readings.values()])
        late = accelerator_for(values.device).read_late(values)
        self.unread.append(_Unread(row, record, tuple(readings), late))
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
            oldest.row.update(zip(oldest.names, values, strict=True))
            self._judge(oldest.row, oldest.record)

    def _judge(self, row: Row, record: Pass) -> bool:
        recorder = self._recorder
        recorder.history.add(row)
        if recorder.on_row is not None:
            recorder.on_row(row)
        if self.bad is None and math.isfinite((row["loss"] or 0) + (row["grad_norm"] or 0)):
            return True
        what = "loss" if is_bad(row["loss"]) else "gradient" if is_bad(row["grad_norm"]) else None
        if what == "gradient" and record.scaled is not None:
            # The scaler expects these: it skips the update and lowers the scale.
            self.scaler_skips += 1
            row["skipped"] = True
        elif what is not None and self.bad is None:
            self.bad = self._freeze(record, what)
        elif what is None and self.bad is not None:
            self._consider_recovery(self.bad)
        return what is None

    def _freeze(self, record: Pass, what: str) -> BadStep:
        modules = [each for call in record.module_calls if (each := call.target()) is not None]
        parameters = {id(each): each for module in modules for each in module.parameters()}
        parameters |= record.loose_parameters
        training = [(part, part.training) for module in modules for part in module.modules()]
        bad = BadStep(record, what, modules, training, None, None)
        if self._recorder.step != record.step:
            bad.reason = "the check was read after the update; pass sync=True (--sync) to keep them"
            return bad
        plain = {key: each for key, each in parameters.items() if type(each.data) is Tensor}
        if _fits_in_memory(plain.values()):
            bad.weights = {key: each.detach().to("cpu", copy=True) for key, each in plain.items()}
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
            self.last_recovered_step = bad.record.step

    def weights_are_non_finite(self, models: list[nn.Module]) -> bool:
        self.read_finished(wait=True)
        # A model that never trained may hold infinities on purpose.
        trained = self._recorder.step or self._recorder.history.count
        return bool(trained) and _any_non_finite(models)


def _any_non_finite(models: list[nn.Module]) -> bool:
    weights = {id(each): each for model in models for each in model.parameters()}
    return not all(is_finite(each) for each in weights.values() if each.requires_grad)


def _fits_in_memory(tensors: Iterable[Tensor]) -> bool:
    import psutil

    size = sum(each.numel() * each.element_size() for each in tensors)
    return size <= psutil.virtual_memory().available * _MEMORY_SHARE
