"""Reads loss and gradient norm after each backward, and keeps the first step that went bad."""

import math
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from . import internals
from .history import Row, is_bad
from .passes import Pass

if TYPE_CHECKING:
    from .recorder import Recorder

# On other devices, such as XLA, our extra ops would change what gets compiled.
_READABLE_DEVICES = frozenset({"cpu", "cuda", "mps", "xpu"})
MAX_UNREAD = 4
# Up to here, reading scalars one by one is quicker than stacking them.
_FEW = 32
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
    values: Tensor
    ready: Any


class Health:
    def __init__(self, recorder: "Recorder") -> None:
        self._recorder = recorder
        self._unread: deque[_Unread] = deque()
        self.bad: BadStep | None = None
        self.recovered_count = 0
        self.last_recovered_step: int | None = None
        self.scaler_skips = 0

    def reads_late(self, tensor: Tensor) -> bool:
        return not tensor.is_cpu and not self._recorder.sync

    def check(self, record: Pass, row: Row, loss: Tensor | None, gradients: list[Tensor]) -> bool:
        """Fill in the row, now or late. Returns whether the step is known to be healthy."""
        scale = None
        if record.scaled is not None:
            loss, scale = record.scaled
        loss, gradients = _scalar(loss), _dense(gradients)
        sample = gradients[0] if gradients else loss
        if sample is not None and self.reads_late(sample):
            self._queue(row, record, loss, internals.norms(gradients) if gradients else [], scale)
            return False
        row["loss"] = None if loss is None else loss.item()
        row["grad_norm"] = _total_norm(gradients) / float(scale or 1) if gradients else None
        return self._judge(row, record)

    def _queue(
        self, row: Row, record: Pass, loss: Tensor | None, norms: list[Tensor], scale: Tensor | None
    ) -> None:
        readings = {} if loss is None else {"loss": loss.detach()}
        if norms:
            total = torch.linalg.vector_norm(_stacked(norms).float())
            readings["grad_norm"] = total if scale is None else total / scale.to(total.device)
        values = _stacked([each.float().reshape(()) for each in readings.values()])
        ready = None
        if values.is_cuda:
            stream = torch.cuda.current_stream(values.device)
            values = values.to("cpu", non_blocking=True)
            ready = stream.record_event()
        row.update(loss=None, grad_norm=None)
        self._unread.append(_Unread(row, record, tuple(readings), values, ready))
        self.read_finished()

    def read_finished(self, *, wait: bool = False) -> None:
        """Take the readings that have arrived. Only one that is several steps old is waited for."""
        while self._unread:
            oldest = self._unread[0]
            must = wait or len(self._unread) > MAX_UNREAD
            try:
                if not must and (oldest.ready is None or not oldest.ready.query()):
                    return
                if oldest.ready is not None:
                    oldest.ready.synchronize()
                values = oldest.values.tolist()
            except RuntimeError:
                # The device has failed, and the user's next call will say so.
                self._unread.clear()
                return
            self._unread.popleft()
            oldest.row.update(zip(oldest.names, values, strict=True))
            self._judge(oldest.row, oldest.record)

    def _judge(self, row: Row, record: Pass) -> bool:
        recorder = self._recorder
        recorder.history.add(row)
        if recorder.on_row is not None:
            recorder.on_row(row)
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


def _is_readable(tensor: Tensor) -> bool:
    return tensor.is_cpu or tensor.device.type in _READABLE_DEVICES


def _scalar(loss: Tensor | None) -> Tensor | None:
    if loss is None:
        return None
    if type(loss) is not Tensor:
        loss = internals.local_values(loss.detach())
    return loss if _is_readable(loss) and loss.numel() == 1 and loss.is_floating_point() else None


def _dense(gradients: list[Tensor]) -> list[Tensor]:
    dense = [
        each
        if type(each) is Tensor and not (each.is_sparse or each.requires_grad)
        else internals.local_values(each.detach())
        for each in gradients
    ]
    return dense if dense and _is_readable(dense[0]) else []


def _stacked(scalars: list[Tensor]) -> Tensor:
    try:
        return torch.stack(scalars)
    except RuntimeError:
        # The model spans devices.
        return torch.stack([each.to(scalars[-1].device) for each in scalars])


def _total_norm(gradients: list[Tensor]) -> float:
    norms = internals.norms(gradients)
    is_few = len(norms) <= _FEW and norms[0].is_cpu
    total = math.hypot(*(map(Tensor.item, norms) if is_few else _stacked(norms).tolist()))
    if math.isinf(total) and all(map(_is_finite, gradients)):
        # Only a norm overflowed.
        return math.hypot(*(each.cpu().double().norm().item() for each in gradients))
    return total


def _is_finite(tensor: Tensor) -> bool:
    if nn.parameter.is_lazy(tensor) or not _is_readable(tensor):
        return True
    if not tensor.is_floating_point() or tensor.element_size() < 2:
        return True
    values = internals.local_values(tensor.detach())
    if type(values) is not Tensor or not values.numel():
        return True
    try:
        return all(math.isfinite(extreme.item()) for extreme in torch.aminmax(values))
    except RuntimeError:
        # The device has failed.
        return True


def _any_non_finite(models: list[nn.Module]) -> bool:
    weights = {id(each): each for model in models for each in model.parameters()}
    return not all(_is_finite(each) for each in weights.values() if each.requires_grad)


def _fits_in_memory(tensors: Iterable[Tensor]) -> bool:
    import psutil

    size = sum(each.numel() * each.element_size() for each in tensors)
    return size <= psutil.virtual_memory().available * _MEMORY_SHARE
