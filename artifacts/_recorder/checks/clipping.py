"""Gradient clipping that no update gains from, or that acts on a scaler's scaled gradients."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from torch import Tensor, nn
from torch.amp import GradScaler
from torch.optim import Optimizer

from ..._host.sites import Site
from ..._torch import clip_calls
from ..._values.text import code, number
from .measuring.gradients import is_signal, marks_of, norm_of
from .measuring.late_clamps import Magnitudes
from .watching.check import Check
from .watching.events import Call, ModuleCall, Update, parameters_of
from .watching.weak_map import WeakMap
from .watching.wording import line

_IN_A_ROW = 3
_SHRINKS = 2
# With such a limit the call is there to measure the norm.
_LIMIT_THAT_MEASURES = 1000
# A limit that the script multiplied by the scale is well above this share of it.
_MAX_SHARE_OF_SCALE = 0.05
_MAX_CLIPS = 256
_MOVE_IT = "Move the clipping so that it comes between `backward()` and `step()`."

_Fault = Literal["after the step", "before backward", "empty", "scaled"]


class _Heard(NamedTuple):
    function: str
    limit: float
    site: Site | None
    # Backward passes since the optimizer's last update.
    passes: int
    found_gradients: bool
    # False if it was given nothing, and so cannot be told to be this optimizer's.
    is_own: bool
    follows_model_call: bool


@dataclass
class _Interval:
    """From one update of an optimizer to its next."""

    first_pass: int
    clips: list[_Heard] = field(default_factory=list)
    # Set if the gradients were unscaled only after they had been clipped.
    scale: float | None = None
    has_model_call: bool = False
    magnitudes: Magnitudes | None = None


@dataclass
class _Record:
    fault: tuple[_Fault, Site | None] | None = None
    in_a_row: int = 0
    shrinks: int = 0
    step_site: Site | None = None


class Clipping(Check):
    needs = "no gradient clipping was seen between an optimizer's steps"

    def start(self) -> None:
        self._records: WeakMap[Optimizer, _Record] = WeakMap()
        self._open: WeakMap[Optimizer, _Interval] = WeakMap()
        self._has_clipped = False
        if not clip_calls.can_be_heard():
            self.cannot_run("this torch's clipping functions cannot be heard")
            return
        self.run.listen(self, clip_calls.MODULE, clip_calls.BY_NORM, before=self._by_norm)
        self.run.listen(self, nn.utils, "clip_grads_with_norm_", before=self._by_norm)
        self.run.listen(self, clip_calls.MODULE, clip_calls.GROUPING, before=self._by_value)
        self.run.listen(self, GradScaler, "unscale_", before=self._unscaling)
        self.run.listen(self, Optimizer, "zero_grad", before=self._clearing)

    def _by_norm(self, call: Call) -> None:
        self._has_clipped = True
        if self._open:
            self._note(clip_calls.by_norm(call.frame, call.args), call)

    def _by_value(self, call: Call) -> None:
        self._has_clipped = True
        if self._open:
            self._note(clip_calls.by_value(call.frame, call.args), call)

    def _note(self, clip: clip_calls.Clip | None, call: Call) -> None:
        if clip is None or not clip.limit < _LIMIT_THAT_MEASURES:
            return
        given = {id(tensor) for tensor in clip.parameters or clip.gradients}
        for optimizer, interval in self._open.items():
            own = [p for p in _trained(optimizer) if id(p) in given or id(p.grad) in given]
            if (own or not given) and len(interval.clips) <= _MAX_CLIPS:
                heard = _Heard(
                    clip.function,
                    clip.limit,
                    call.site,
                    passes=self.run.passes - interval.first_pass,
                    found_gradients=any(p.grad is not None for p in own),
                    is_own=bool(own),
                    follows_model_call=interval.has_model_call,
                )
                interval.clips.append(heard)

    def _unscaling(self, call: Call) -> None:
        scaler, interval = call.args[0], self._open.get(call.argument(1, "optimizer"))
        if interval is not None and self._clipped_last_pass(interval) and scaler.is_enabled():
            interval.scale = scaler.get_scale()

    def _clipped_last_pass(self, interval: _Interval) -> bool:
        passes = self.run.passes - interval.first_pass
        return any(clip.found_gradients and clip.passes == passes > 0 for clip in interval.clips)

    def model_starts(self, call: ModuleCall) -> None:
        if self._open and call.grad_enabled:
            for _, interval in self._open.items():
                interval.has_model_call = True

    def update_returned(self, update: Update) -> None:
        record = self._records.get(update.optimizer)
        if update.is_sampled or (record is not None and 0 < record.in_a_row < _IN_A_ROW):
            record = self._records.setdefault(update.optimizer, _Record())
            interval = self._open[update.optimizer] = _Interval(self.run.passes)
            if not self._has_clipped and record.shrinks < _SHRINKS:
                interval.magnitudes = Magnitudes(marks_of(update.parameters()))
                record.step_site = update.site

    def _clearing(self, call: Call) -> None:
        """Clipping by hand cannot be heard, but shows in the gradients that the step left."""
        interval = self._open.get(call.args[0])
        if interval is None or interval.magnitudes is None:
            return
        magnitudes, interval.magnitudes = interval.magnitudes, None
        if self._has_clipped or self.run.passes != interval.first_pass:
            return
        if (shrink := magnitudes.shrink()) is None:
            return
        record = self._records[call.args[0]]
        record.shrinks += 1
        if record.shrinks == _SHRINKS:
            self.report(
                "misplaced-clipping",
                f"Gradients are made smaller after `optimizer.step()` on {line(record.step_site)} "
                f"has applied them, and are then cleared. This may be clipping by hand that comes "
                f"too late to have any effect.",
                evidence=[
                    f"A gradient's largest magnitude was {number(shrink[0])} at the step, and "
                    f"{number(shrink[1])} at `zero_grad()` on {line(call.site)}."
                ],
                hint=_MOVE_IT,
                origin=record.step_site,
                key=record.step_site,
            )

    def update_starts(self, update: Update) -> None:
        if not self._open or (interval := self._open.pop(update.optimizer)) is None:
            return
        record = self._records[update.optimizer]
        if interval.clips:
            self.looked()
        # A fused optimizer is handed the scale, and unscales as it steps.
        scale = vars(update.optimizer).get("grad_scale")
        if isinstance(scale, Tensor) and self._clipped_last_pass(interval):
            interval.scale = scale.item()
        found = self._fault(interval)
        fault = None if found is None else (found[0], found[1].site)
        record.in_a_row = 0 if fault is None else 1 + record.in_a_row * (fault == record.fault)
        record.fault = fault
        if found and record.in_a_row >= _IN_A_ROW and not self._is_known(found[1].site):
            norm = norm_of(marks_of(update.parameters()))
            if is_signal(norm):
                self._report(*found, interval, update, norm)

    def _is_known(self, site: Site | None) -> bool:
        return self.has_reported("misplaced-clipping", site)

    def _fault(self, interval: _Interval) -> tuple[_Fault, _Heard] | None:
        passes = self.run.passes - interval.first_pass
        clips = [clip for clip in interval.clips if clip.is_own] or interval.clips
        if not passes or not clips or len(interval.clips) > _MAX_CLIPS:
            return None
        first, last = clips[0], clips[-1]
        if interval.scale is not None:
            is_meant = last.limit > interval.scale * _MAX_SHARE_OF_SCALE or interval.scale <= 1
            return None if is_meant else ("scaled", last)
        if last.passes == passes:
            return None if last.is_own else ("empty", last)
        # Under accumulation, one that comes before each backward finds the earlier passes' sum.
        if first.passes or any(clip.passes and clip.site != first.site for clip in clips):
            return None
        return ("before backward" if first.follows_model_call else "after the step"), first

    def _report(
        self, fault: _Fault, clip: _Heard, interval: _Interval, update: Update, norm: float
    ) -> None:
        where = f"{code(clip.function)} on {line(clip.site)}"
        step = f"`optimizer.step()` on {line(update.site)}"
        measured = f"At the last, the step was given gradients of norm {number(norm)}."
        hint = _MOVE_IT
        if fault == "scaled":
            scale = interval.scale or 1.0
            summary = (
                f"{where} clips gradients that are still multiplied by the GradScaler's scale of "
                f"{number(scale)}. They are unscaled only afterwards, so the limit of "
                f"{number(clip.limit)} acts as one of {number(clip.limit / scale)}."
            )
            hint = "Call `scaler.unscale_(optimizer)` just before the clipping."
            if vars(update.optimizer).get("grad_scale") is not None:
                measured = ""
        elif fault == "empty":
            summary = (
                f"{where} is given no gradient at all, so it has no effect and {step} applies them "
                f"unclipped. Its parameters may be a generator that was already exhausted."
            )
            hint = "Pass a new `model.parameters()` at each call, or keep them in a list."
        else:
            when = "before" if fault == "before backward" else "after the step and before the next"
            summary = (
                f"{where} runs {when} `backward()`, when there is no new gradient to clip. So "
                f"{step} applies the latest gradients unclipped."
            )
        seen = f"Seen at {_IN_A_ROW} updates in a row, with a limit of {number(clip.limit)}."
        self.report(
            "misplaced-clipping",
            summary,
            evidence=[seen, measured],
            hint=hint,
            origin=clip.site,
            key=clip.site,
        )


def _trained(optimizer: Optimizer) -> list[Tensor]:
    return [p for p in parameters_of(optimizer) if p.requires_grad and p.is_leaf]


CHECK = Clipping
