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

    def reads_late(self, device: torch.device) -> bool:
        return device.type != "cpu" and not self._recorder.sync

    def check(self, record: Pass, row: Row, loss: Tensor | None, gradients: list[Tensor]) -> None:
        scale = None
        if record.scaled is not None:
            loss, scale = record.scaled
        loss = _scalar(loss)
        norm = _total_norm(gradients)
        if norm is not None and scale is not None:
            norm = norm / scale.to(norm.device)
        row["loss"], row["grad_norm"] = loss, norm
        present = [each for each in (loss, norm) if each is not None]
        if present and self.reads_late(present[0].device):
            self._queue(row, record, present)
            return
        row["loss"] = None if loss is None else loss.item()
        row["grad_norm"] = None if norm is None else norm.item()
        if is_bad(row["grad_norm"]) and all(map(_is_finite, gradients)):
            # Only the norm overflowed.
            wide = (internals.local_values(each).cpu().double().norm() for each in gradients)
            row["grad_norm"] = math.hypot(*(each.item() for each in wide)) / float(scale or 1)
        self._judge(row, record)

    def _queue(self, row: Row, record: Pass, present: list[Tensor]) -> None:
        device = present[0].device
        values = torch.stack([each.to(device, torch.float32).reshape(()) for each in present])
        ready = None
        if device.type == "cuda":
            values = values.to("cpu", non_blocking=True)
            ready = torch.cuda.Event()
            ready.record(torch.cuda.current_stream(device))
        for key in ("loss", "grad_norm"):
            row[key] = None if row[key] is None else math.nan
        self._unread.append(_Unread(row, record, values, ready))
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
            for key in ("loss", "grad_norm"):
                if oldest.row[key] is not None:
                    oldest.row[key] = values.pop(0)
            self._judge(oldest.row, oldest.record)

    def _judge(self, row: Row, record: Pass) -> None:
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


def _scalar(loss: Tensor | None) -> Tensor | None:
    if loss is None:
        return None
    loss = loss.detach()
    if type(loss) is not Tensor:
        loss = internals.local_values(loss)
    if loss.device.type not in _READABLE_DEVICES or not loss.is_floating_point():
        return None
    return loss if loss.numel() == 1 else None


def _total_norm(gradients: list[Tensor]) -> Tensor | None:
    dense = [
        each if type(each) is Tensor and not each.is_sparse else internals.local_values(each)
        for each in gradients
    ]
    if not dense or dense[0].device.type not in _READABLE_DEVICES:
        return None
    with torch.no_grad():
        norms = internals.norms(dense)
        try:
            stacked = torch.stack(norms)
        except RuntimeError:
            # The model spans devices.
            stacked = torch.stack([each.to(norms[0].device) for each in norms])
        total: Tensor = torch.linalg.vector_norm(stacked.float())
    return total


def _is_finite(tensor: Tensor) -> bool:
    if nn.parameter.is_lazy(tensor) or tensor.device.type not in _READABLE_DEVICES:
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
