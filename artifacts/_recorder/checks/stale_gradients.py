"""Gradients that a second update uses again, or that no update gets to use."""

from __future__ import annotations

from dataclasses import dataclass, field

from torch import nn
from torch.optim import Optimizer

from ..._host.sites import Site
from ..._torch import autograd_graph
from ..._values.text import code, codes, number, plural
from .measuring.gradients import Mark, is_signal, marks_of, norm_of
from .measuring.hand_updates import Position
from .measuring.lost_gradients import Interval
from .measuring.weight_samples import Fingerprint
from .watching.check import Check
from .watching.events import Backward, Call, Update, parameters_of
from .watching.weak_map import WeakMap
from .watching.wording import line

# Once may be the seam between two loops that clear at different ends.
_STALE_UPDATES = 2
_LOSSES_IN_A_ROW = 3
_MAX_NAMES = 3
_COMPARED_WEIGHTS = 4


@dataclass
class _Carried:
    """The gradients that an update used, for as long as they stay in `.grad`."""

    marks: list[Mark]
    # Set by the first backward pass that finds them there.
    norm: float = 0.0
    added_at: Site | None = None
    was_added_to: bool = False

    def backward_starts(self) -> None:
        if self.was_added_to:  # Clipping each micro-batch writes to them too.
            self.marks = [mark for mark in self.marks if mark.gradient() is not None]
        else:
            self.marks = [mark for mark in self.marks if mark.is_untouched()]
        if self.marks and not is_signal(norm_of(self.marks)):
            self.marks = []
        self.marks = marks_of(mark.parameter() for mark in self.marks if norm_of([mark]))
        if not self.was_added_to:
            self.norm = norm_of(self.marks)

    def backward_returned(self, backward: Backward) -> None:
        written = [mark for mark in self.marks if not mark.is_untouched()]
        if written:
            # With `create_graph`, the sum is a new tensor.
            self.marks = marks_of(mark.parameter() for mark in written)
            self.was_added_to, self.added_at = True, self.added_at or backward.site

    def stale(self) -> list[Mark]:
        kept = [mark for mark in self.marks if mark.gradient() is not None]
        return kept if self.was_added_to and is_signal(norm_of(kept)) else []


@dataclass
class _Record:
    """Of one optimizer, or of the updates by hand."""

    carried: _Carried = field(default_factory=lambda: _Carried([]))
    interval: Interval | None = None
    stale_updates: int = 0
    # Under suspicion, some weights as they were before the update under way.
    weights: list[tuple[int, Fingerprint]] = field(default_factory=list)
    empty_updates: int = 0
    partial_updates: int = 0


class StaleGradients(Check):
    needs = "no two updates with gradients were seen"

    def start(self) -> None:
        self._records: WeakMap[Optimizer, _Record] = WeakMap()
        self._watched: WeakMap[Optimizer, _Record] = WeakMap()
        self._by_hand = _Record()
        self._latest: tuple[list[Mark], Position] | None = None
        self._hears_clearing = False

    def backward_starts(self, backward: Backward) -> None:
        if self._latest is not None:
            self._look_for_hand_update()
        if self._watched:
            for _, record in self._watched.items():
                record.carried.backward_starts()
                if record.interval is not None:
                    record.interval.backward_starts(self.run.step)

    def backward_returned(self, backward: Backward) -> None:
        if self._watched:
            for optimizer, record in self._watched.items():
                record.carried.backward_returned(backward)
                if record.interval is not None:
                    parameters = parameters_of(optimizer)
                    record.interval.backward_returned(backward, parameters, self.run.step)
        elif backward.is_close and not self.run.step and not self.has_reported("stale-gradients"):
            self._by_hand.carried.backward_returned(backward)
            marks = marks_of(autograd_graph.leaves(backward.losses))
            self._latest = marks, Position(marks)

    def _look_for_hand_update(self) -> None:
        latest, self._latest = self._latest, None
        if latest is None or self.run.step:
            return
        marks, position = latest
        if position.has_descended():
            self.looked()
            self._judge_carried(self._by_hand, None)
            self._by_hand.carried = _Carried(marks)
        self._by_hand.carried.backward_starts()

    def update_starts(self, update: Update) -> None:
        if self._watched and (record := self._watched.pop(update.optimizer)) is not None:
            self.looked()
            self._judge_carried(record, update)
            if record.interval is not None:
                self._judge_interval(record, record.interval, update)
        record = self._records.get(update.optimizer) if update.is_sampled else None
        if record is not None and 0 < record.stale_updates < _STALE_UPDATES:
            used = [(i, p) for i, p in enumerate(update.parameters()) if p.grad is not None]
            record.weights = [(i, Fingerprint(p)) for i, p in used[-_COMPARED_WEIGHTS:]]

    def update_returned(self, update: Update) -> None:
        if not update.is_sampled:
            return
        record = self._records.setdefault(update.optimizer, _Record())
        parameters, weights, record.weights = update.parameters(), record.weights, []
        # An optimizer that accumulates by itself is stepped for every micro-batch.
        was_idle = bool(weights) and all(old.still_fits(parameters[i]) for i, old in weights)
        is_done = record.stale_updates >= _STALE_UPDATES
        record.carried = _Carried([] if is_done or was_idle else marks_of(parameters))
        # A loop that loses gradients does so from the start; one that skips bad batches does not.
        losses = max(record.empty_updates, record.partial_updates)
        is_open = update.number <= losses + 1 and losses < _LOSSES_IN_A_ROW
        record.interval = Interval(is_suspect=losses > 0) if is_open else None
        self._watched[update.optimizer] = record

    def _judge_carried(self, record: _Record, update: Update | None) -> None:
        stale, carried = record.carried.stale(), record.carried
        record.stale_updates += bool(stale)
        if not stale or record.stale_updates < _STALE_UPDATES:
            return
        user = "an update by hand" if update is None else f"{_step(update)} on {line(update.site)}"
        self.report(
            "stale-gradients",
            f"Gradients are not cleared between updates: the backward pass on "
            f"{line(carried.added_at)} adds to those that the last update has already used, and "
            f"{user} applies the sum.",
            evidence=[
                f"Left over in `.grad`: {self._named(stale)}.",
                f"The norm was {number(carried.norm)} before that backward pass, and "
                f"{number(norm_of(stale))} at the update.",
            ],
            hint="Set each `.grad` to None after the update, or call `zero_grad()` on the model."
            if update is None
            else "Call `zero_grad()` on this optimizer once for every `step()`: just after it, or "
            "before the first `backward()` of the next one.",
            origin=carried.added_at,
            key=None if update is None else (carried.added_at, update.site),
        )

    def _named(self, marks: list[Mark]) -> str:
        parameters = [p for mark in marks[:_MAX_NAMES] if (p := mark.parameter()) is not None]
        names = [name for name in map(self.run.names.parameter, parameters) if name]
        count = f"the gradients of {plural(len(marks), 'parameter')}"
        return f"{count}, such as {codes(names)}" if names else count

    def _judge_interval(self, record: _Record, interval: Interval, update: Update) -> None:
        # A hand-made gradient may have taken the place of the one that backward left.
        is_empty = interval.is_lost(self.run.step) and not norm_of(marks_of(update.parameters()))
        is_partial = not is_empty and interval.keeps_only_last_pass()
        record.empty_updates = record.empty_updates + 1 if is_empty else 0
        record.partial_updates = record.partial_updates + 1 if is_partial else 0
        if (is_empty or is_partial) and not self._hears_clearing:
            self._hears_clearing = True
            for owner in (Optimizer, nn.Module):
                self.run.listen(self, owner, "zero_grad", after=self._cleared)
        if max(record.empty_updates, record.partial_updates) == _LOSSES_IN_A_ROW:
            self._report_loss(interval, update, is_empty=is_empty)

    def _cleared(self, call: Call) -> None:
        """Keeps the first call after a backward pass, which is the one that did the harm."""
        for _, record in self._watched.items():
            interval = record.interval
            if interval is not None and interval.passes and interval.cleared_at is None:
                interval.cleared_at = call.site if interval.is_lost(self.run.step) else None

    def _report_loss(self, interval: Interval, update: Update, *, is_empty: bool) -> None:
        cleared_at, step = interval.cleared_at, f"{_step(update)} on {line(update.site)}"
        how = "" if cleared_at is None else f" by `zero_grad()` on {line(cleared_at)}"
        if is_empty:
            summary = (
                f"The gradients are cleared{how} after the backward pass on {line(interval.site)} "
                f"and before {step}, so the step has none to apply."
            )
            measured = f"their norm was {number(interval.norm)} after backward, and 0 at the step"
            hint = "Keep the order `zero_grad()`, `backward()`, `step()`."
        else:
            summary = (
                f"Gradients do not accumulate: they are cleared{how} between the backward passes "
                f"on {line(interval.site)}, so {step} uses only the last of {interval.passes}."
            )
            measured = f"{interval.lost_passes} of {interval.passes} backward passes were discarded"
            hint = "Call `zero_grad()` only after `step()`, and not for every micro-batch."
        self.report(
            "discarded-gradients",
            summary,
            evidence=[f"Seen at {_LOSSES_IN_A_ROW} updates in a row; at the last, {measured}."],
            hint=hint,
            origin=cleared_at or interval.site,
            key=cleared_at,
        )


def _step(update: Update) -> str:
    return code(f"{type(update.optimizer).__name__}.step()")


CHECK = StaleGradients
