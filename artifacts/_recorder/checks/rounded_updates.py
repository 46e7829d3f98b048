"""Updates that bfloat16 or float16 rounds away, in the weights or in an average of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from ..._host.sites import Site
from ..._values.text import code, dtype_name
from ..readings import learning_rate
from .measuring import averages
from .measuring.assignments import first_assignment
from .measuring.update_sizes import LOW_PRECISION, Sizes, Trial, spacing_at
from .measuring.weight_copies import Copy, copies_of, is_cast_of_another
from .watching.check import Check
from .watching.events import Backward, Call, Update
from .watching.sampling import EARLY, is_sampled
from .watching.weak_map import WeakMap
from .watching.wording import line

_MOST_KEPT = 1 / 3
# The few largest updates may carry most of the sum, while nearly all weights stand still.
_MOST_KEPT_IF_STILL, _STILL = 1 / 2, 0.85
# An estimate of the due step is rougher than a repeat of it.
_MOST_KEPT_BY_ESTIMATE = 1 / 4
_TRIALS = 3
# The step of the verdict. A warm-up that is set by hand may stand still for an epoch, and updates
# by hand show no rate at all.
_VERDICT, _VERDICT_BY_HAND = 32, 256
_FIRST_SEARCH = 8


@dataclass
class _Course:
    """What is known of one optimizer's steps, or of those made by hand."""

    stepper: str
    dtype: torch.dtype | None = None
    origin: Site | None = None
    is_cast: bool = False
    is_settled: bool = False
    rate: float | None = None
    peak: float = 0.0
    has_risen: bool = False
    trial: Trial | None = None
    trials: int = 0
    is_exact: bool = False
    sizes: Sizes = field(default_factory=Sizes)

    def is_at_full_rate(self, optimizer: Optimizer) -> bool:
        """Neither a warm-up nor a decayed tail is expected to move the weights."""
        rate, previous = learning_rate(optimizer), self.rate
        if rate is None:
            return True
        self.rate, self.peak = rate, max(self.peak, rate)
        if previous is not None and rate > previous:
            self.has_risen, self.trials, self.sizes = True, 0, Sizes()
            return False
        # A scheduler's base rate, for a run that is resumed in its tail.
        base = None if self.has_risen else optimizer.param_groups[0].get("initial_lr")
        return 2 * rate > max(self.peak, base if isinstance(base, float) else 0.0)


@dataclass
class _Followers:
    """The copies of one optimizer's weights, by name."""

    step: int = -1
    positions: dict[str, averages.Position] = field(default_factory=dict)
    courses: dict[str, averages.Following] = field(default_factory=dict)


class RoundedUpdates(Check):
    needs = "no update of weights was seen"

    def start(self) -> None:
        self._courses: WeakMap[Optimizer, _Course] = WeakMap()
        self._followers: WeakMap[Optimizer, _Followers] = WeakMap()
        self._by_hand = _Course("hand-written")
        # Apart from their optimizers, which may be freed before the run ends.
        self._open: list[_Course] = []
        self._casts: WeakMap[Tensor, Site] = WeakMap()
        self._dtype_before_cast: torch.dtype | None = None
        for name in ("to", "type", "half", "bfloat16"):
            self.run.listen(self, nn.Module, name, before=self._cast_starts, after=self._cast)

    def _cast_starts(self, call: Call) -> None:
        first = next(call.args[0].parameters(), None)
        self._dtype_before_cast = None if first is None else first.dtype

    def _cast(self, call: Call) -> None:
        first = next(call.args[0].parameters(), None)
        is_lowered = first is not None and first.dtype in {*LOW_PRECISION} - {
            self._dtype_before_cast
        }
        if is_lowered and (site := call.site) is not None:
            for weight in call.args[0].parameters():
                self._casts[weight] = site

    def update_starts(self, update: Update) -> None:
        optimizer = update.optimizer
        course = self._courses.get(optimizer)
        if course is None:
            course = self._courses[optimizer] = _Course(type(optimizer).__name__)
            course.origin = self.run.names.built_at(optimizer)
            self._settle(self._by_hand)
        if course.is_settled:
            return
        is_due = course.is_at_full_rate(optimizer) and update.number >= EARLY
        if update.number == 0:
            self.looked()
            course.is_settled = all(w.dtype not in LOW_PRECISION for w in update.parameters())
        elif is_due and (update.is_sampled or (course.has_risen and course.trials < _TRIALS)):
            self._begin_trial(course, update.parameters(), optimizer)

    def update_returned(self, update: Update) -> None:
        course = self._courses.get(update.optimizer)
        if course is not None and course.trial is not None:
            self._finish_trial(course, update.optimizer, update.number >= _VERDICT)
        if update.number >= _FIRST_SEARCH and (update.is_sampled or is_sampled(update.number - 1)):
            self._follow_copies(update)

    def backward_returned(self, backward: Backward) -> None:
        """Without an optimizer, the weights are updated between two backward passes."""
        course = self._by_hand
        if course.is_settled or backward.number < EARLY:
            return
        if course.trial is not None:
            self._finish_trial(course, None, backward.number >= _VERDICT_BY_HAND)
        if backward.is_close and not course.is_settled:
            weights = [weight for model in self.run.names.models() for weight in model.parameters()]
            self._begin_trial(course, weights, None)

    def conclude(self) -> None:
        for course in list(self._open):
            if course.trials >= _TRIALS:
                self._judge(course)

    def _begin_trial(
        self, course: _Course, weights: Sequence[Tensor], by: Optimizer | None
    ) -> None:
        trained = [weight for weight in weights if weight.is_leaf and weight.grad is not None]
        low = [weight for weight in trained if weight.dtype in LOW_PRECISION]
        # Norm weights lie near 1 and always lose updates, so a few tensors alone do not count.
        if low and 2 * sum(map(Tensor.numel, low)) > sum(map(Tensor.numel, trained)):
            course.dtype, course.trial = low[0].dtype, Trial(low, by)
            if (cast := self._casts.get(low[0])) is not None:
                course.origin, course.is_cast = cast, True

    def _finish_trial(self, course: _Course, optimizer: Optimizer | None, is_late: bool) -> None:
        trial, course.trial = course.trial, None
        if trial is not None and trial.finish(course.sizes, optimizer):
            self.looked()
            course.trials, course.is_exact = course.trials + 1, trial.is_exact
            if not any(course is other for other in self._open):
                self._open = [*self._open[-7:], course]
            if is_late and course.trials >= _TRIALS:
                self._judge(course)

    def _settle(self, course: _Course) -> None:
        course.is_settled, course.trial = True, None
        self._open = [other for other in self._open if other is not course]

    def _judge(self, course: _Course) -> None:
        self._settle(course)
        sizes, dtype = course.sizes, dtype_name(course.dtype)
        cast = f"They are cast to {dtype} on {line(course.origin)}." if course.is_cast else ""
        rate = f", at a learning rate of up to {course.peak:.2g}" if course.peak else ""
        most = _MOST_KEPT_IF_STILL if sizes.unchanged > _STILL * sizes.count else _MOST_KEPT
        if sizes.kept < (most if course.is_exact else _MOST_KEPT_BY_ESTIMATE):
            basis = "the same steps in float64" if course.is_exact else "the weights nearest to 0"
            summary = (
                f"The weights are stored in {dtype}, and most of each {course.stepper} step is "
                f"lost to rounding: only {max(sizes.kept, 0):.0%} of it arrives, measured against "
                f"{basis}."
            )
            measured = (
                f"Over {course.trials} sampled steps, {sizes.unchanged / sizes.count:.0%} of the "
                f"weights that had a gradient did not change. {_spacing(sizes, course.dtype)}"
            )
        elif 2 * sizes.underflown > sizes.count:
            summary = (
                f"The weights are stored in {dtype}, and so is {course.stepper}'s running square "
                f"of the gradients, which underflows to 0 for {sizes.underflown / sizes.count:.0%} "
                "of them: the steps are no longer scaled to the gradients."
            )
            measured = "Their gradients are larger than `eps`, by which alone they are now divided"
        else:
            return
        self.report(
            "rounded-updates",
            summary,
            evidence=[f"{measured}{rate}.", cast],
            hint=f"Keep the weights in float32, and compute in {dtype} under `torch.autocast`; or "
            "use an optimizer with float32 master weights.",
            origin=course.origin,
            key=course.origin,
        )

    def _follow_copies(self, update: Update) -> None:
        """Between this step's end and the next one's, an average is updated once."""
        known = self._followers.setdefault(update.optimizer, _Followers())
        goes_on = known.step == update.number - 1
        if (goes_on and not known.positions) or not (goes_on or update.is_sampled):
            known.step = update.number
            return
        earlier, known.positions = known.positions if goes_on else {}, {}
        known.step = update.number
        weights = update.parameters()
        for copy in copies_of(weights, update.frame):
            if self.has_reported("rounded-updates", copy.name):
                continue
            if (position := averages.position_of(copy)) is None:
                continue
            if update.is_sampled:
                known.positions[copy.name] = position
            if copy.name in earlier:
                course = known.courses.setdefault(copy.name, averages.Following())
                course.add(earlier[copy.name], position, copy.pairs[0][0].dtype)
                if not course.is_known:
                    continue
                # It may yet stall, as it nears the weights.
                del known.courses[copy.name]
                if course.is_stalled and not is_cast_of_another(copy, weights, update.frame):
                    self._report_average(copy, course)

    def _report_average(self, copy: Copy, course: averages.Following) -> None:
        first, small, rate = copy.pairs[0][0], course.shrinking, float(f"{course.rate:.1g}")
        self.report(
            "rounded-updates",
            f"{code(copy.name)} is a moving average (EMA) of the weights that is stored in "
            f"{dtype_name(first.dtype)}, where its updates are lost to rounding: for "
            f"{course.small / course.count:.0%} of its sampled values the update is too small, "
            "under half the way to the next number.",
            evidence=[
                f"Its values nearest to 0 close {rate:g} of their gap to the weights in a step, "
                f"as with a decay of about {1 - rate:.8g}.",
                f"Of the small updates that should shrink a value, {max(small.kept, 0):.0%} "
                f"arrives. {_spacing(small, first.dtype)}.",
            ],
            hint="Keep the average in float32, whatever the model's dtype, and cast a copy of it "
            "for use.",
            origin=self._casts.get(first) or first_assignment(*copy.assigned),
            key=copy.name,
        )


def _spacing(sizes: Sizes, dtype: torch.dtype | None) -> str:
    typical = torch.tensor(sizes.magnitude / sizes.count, device="cpu")
    spacing = float(spacing_at(typical, dtype or torch.bfloat16))
    return (
        f"Around their mean size of {float(typical):.2g}, {dtype_name(dtype)} values are "
        f"{spacing:.2g} apart, and the mean update is {sizes.due / sizes.count:.2g}"
    )


CHECK = RoundedUpdates
