"""A learning rate that collapses early in a run, or a scheduler that is not stepped enough."""

from __future__ import annotations

from collections import deque
from weakref import ref

from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from torch.utils.data import DataLoader

from ..._host.sites import Site
from ..._host.subclasses import for_each_subclass
from ..._values.text import number, plural
from .measuring.plans import Plan, is_inner_step, plan_of, position_of
from .measuring.rates import Course, Fall, highest_rate
from .measuring.schedule_track import Track
from .measuring.training_rounds import Rounds
from .watching.check import Check
from .watching.events import Call, ModuleCall, Update, parameters_of
from .watching.weak_map import WeakMap
from .watching.wording import line

_MAX_TRACKS = 64
_LEAST_UPDATES = 20
# Per update. A scaler's skipped updates, or a warm-up by other means, take some away.
_EVERY_UPDATE = 0.5
_RARELY = 0.25
_HALF_PERIODS = 3
_EPOCHS_UNSTEPPED = 3
_LEAST_DECREASES = 3
_STAIRS_MULTIPLE = 3


class Schedule(Check):
    needs = "no optimizer was seen to follow a learning-rate schedule"

    def start(self) -> None:
        self._tracks: WeakMap[Optimizer, Track] = WeakMap()
        self._scheduled: deque[Track] = deque(maxlen=_MAX_TRACKS)
        self._rounds = Rounds()
        for kind in (LRScheduler, ReduceLROnPlateau):
            self.run.listen(self, kind, "__init__", after=self._built)
        self.run.listen(self, DataLoader, "__iter__", before=self._loader_starts)
        self._stop_visits = for_each_subclass(LRScheduler, self._listen_to_step)

    def stop(self) -> None:
        self._stop_visits()

    def _listen_to_step(self, kind: type) -> None:
        self.run.listen(self, kind, "step", after=self._stepped)

    def _built(self, call: Call) -> None:
        """A range test, or an earlier stage, says nothing about the schedule that follows it."""
        scheduler = call.args[0]
        self.run.names.note_built(scheduler, call.frame)
        track = Track(scheduler=ref(scheduler), plan=plan_of(scheduler))
        track.built_at = self.run.names.built_at(scheduler)
        if (replaced := self._tracks.get(scheduler.optimizer)) is not None:
            replaced.is_judged = True
        self._tracks[scheduler.optimizer] = track

    def _loader_starts(self, call: Call) -> None:
        self._rounds.loader_starts(call.args[0])

    def model_starts(self, call: ModuleCall) -> None:
        self._rounds.model_starts(call, self.run.passes)

    def _stepped(self, call: Call) -> None:
        scheduler = call.args[0]
        optimizer = vars(scheduler).get("optimizer")
        if not isinstance(optimizer, Optimizer) or is_inner_step(call.frame):
            return
        track = self._tracks.setdefault(optimizer, Track())
        track.steps += 1
        track.steps_since_update += 1
        track.position = position_of(scheduler)
        if track.scheduler is None or track.scheduler() is not scheduler or track.steps == 1:
            track.scheduler, track.plan = ref(scheduler), plan_of(scheduler)
            track.built_at = self.run.names.built_at(scheduler) or track.built_at
            track.stepped_at = call.site
            track.is_stepped_by_user = call.is_users
        if track.steps_since_update > 1 and len(self._tracks) > 1 and not track.is_judged:
            self._look_for_successor(optimizer, track)

    def update_starts(self, update: Update) -> None:
        track = self._tracks.get(update.optimizer)
        if track is None:
            track = self._tracks[update.optimizer] = Track()
        if track.is_judged:
            return
        if (rate := highest_rate(update.optimizer)) is None:
            self.cannot_run("the optimizer has no learning rate that the host can read")
            return
        if not track.course.updates:
            self._begin(track)
        course = track.course
        track.steps_since_update = 0
        course.add(rate, track.steps)
        if update.is_sampled and (track.plan is not None or course.changes):
            self.looked()
        if (fall := course.collapse()) is not None:
            self._judge_fall(track, fall)
        elif track.plan is not None and course.updates >= _LEAST_UPDATES:
            self._judge_pace(track, track.plan)

    def _begin(self, track: Track) -> None:
        track.first_epoch = self._rounds.begun or 1
        if track.scheduler is not None:
            self._scheduled.append(track)
            if (scheduler := track.scheduler()) is not None:  # A checkpoint may have moved it on.
                track.plan = plan_of(scheduler)
                track.course = Course(track.plan.earlier_steps)

    def _judge_fall(self, track: Track, fall: Fall) -> None:
        course = track.course
        if track.steps:
            is_frequent = fall.scheduler_steps >= _EVERY_UPDATE * fall.update
        else:
            # In stairs it may be a decay per epoch, so then nearly all of the run must be lost.
            is_smooth = fall.decreases >= _EVERY_UPDATE * (fall.update - course.peak_update)
            is_lost = fall.is_deepest and course.updates >= _STAIRS_MULTIPLE * fall.update
            is_frequent = fall.decreases >= _LEAST_DECREASES and (is_smooth or is_lost)
        if not is_frequent or self._rounds.is_full_batch:
            return
        how = f"{track} is stepped {track.pace()}"
        if not track.steps:
            how = f"The script lowered it {fall.decreases:,} times in those steps"
        self._report_collapse(
            track,
            f"The learning rate collapsed from {number(course.peak)} to {number(fall.rate)} within "
            f"{plural(fall.update, 'optimizer step')}, and training goes on. {how}, which may be "
            f"too often.",
            f"It has been no higher than {number(fall.level.share * course.peak)} for the "
            f"{course.updates - fall.update:,} steps since, and is now {number(course.rate)}.",
        )

    def _judge_pace(self, track: Track, plan: Plan) -> None:
        course = track.course
        if not track.steps:
            epochs = (self._rounds.begun or 0) - track.first_epoch
            if epochs >= _EPOCHS_UNSTEPPED - 1 and track.is_in_warm_up:
                self._judge_unstepped(track, plan)
        elif plan.rebounds and plan.length and track.position >= _HALF_PERIODS * plan.length:
            is_frequent = track.steps >= _EVERY_UPDATE * course.updates
            if is_frequent and not self._rounds.is_full_batch:
                self._report_collapse(
                    track,
                    f"{track} is stepped {track.pace()}, too often for its `T_max`: the learning "
                    f"rate falls to its minimum in {number(plan.length)} scheduler steps, and then "
                    f"swings up and down again and again instead of decaying once.",
                    f"Its highest was {number(course.peak)}, and it is now {number(course.rate)}.",
                )

    def _report_collapse(self, track: Track, summary: str, measured: str) -> None:
        track.is_judged = True
        counts = (
            f"{plural(track.steps, 'scheduler step')}, from {line(track.stepped_at)}, for "
            f"{plural(track.course.updates, 'optimizer step')}."
        )
        self.report(
            "lr-collapse",
            summary,
            evidence=[measured, counts if track.steps else ""],
            hint=_collapse_hint(track),
            origin=track.origin,
            key=track.origin,
        )

    def conclude(self) -> None:
        for track in self._scheduled:
            plan, course = track.plan, track.course
            if plan is None or track.is_judged or course.updates < _LEAST_UPDATES:
                continue
            if not track.steps:
                # A scheduler that goes by epochs has nothing to do before the first has ended.
                is_short = self._rounds.begun == track.first_epoch
                if not is_short or not course.peak or track.is_planned_in_updates:
                    self._judge_unstepped(track, plan)
            elif 1 < track.steps <= _RARELY * course.updates:
                is_stuck = course.changes > 1 and track.is_in_warm_up
                if is_stuck or track.is_planned_in_updates:
                    self._report_rare_steps(track, plan)

    def _judge_unstepped(self, track: Track, plan: Plan) -> None:
        course = track.course
        if not course.changes:
            goal = f" of a warm-up to {number(plan.full_rate)}" * track.is_in_warm_up
            self._report_neglect(
                track,
                f"{track}, made on {line(track.built_at)}, was never stepped: the learning rate "
                f"has stayed at {number(course.rate)}, the start{goal or ' of its schedule'}.",
                "Call `scheduler.step()`: after each `optimizer.step()` if the schedule counts "
                "steps, or after each epoch if it counts epochs.",
            )

    def _report_rare_steps(self, track: Track, plan: Plan) -> None:
        course = track.course
        self._report_neglect(
            track,
            f"{track} was stepped only once in {course.updates // track.steps:,} optimizer steps, "
            f"as if per epoch, but its schedule may count batches. The learning rate never got far "
            f"into it: it ended at {number(course.rate)}, where the schedule's full rate is "
            f"{number(plan.full_rate)}.",
            "Call `scheduler.step()` after every `optimizer.step()`; in Lightning, return the "
            'scheduler with `"interval": "step"`.',
        )

    def _look_for_successor(self, idle: Optimizer, track: Track) -> None:
        """An optimizer made anew for the same parameters leaves the scheduler with the old one."""
        own, rate = _parameter_ids(idle), highest_rate(idle)
        for optimizer, other in self._tracks.items():
            course = other.course
            is_left_out = other.plan is None and not course.changes and course.rate != rate
            is_busy = course.updates >= _LEAST_UPDATES
            if is_busy and is_left_out and not own.isdisjoint(_parameter_ids(optimizer)):
                self._report_neglect(
                    track,
                    f"{track} is bound to an optimizer that is not being stepped. The one made on "
                    f"{line(self.run.names.built_at(optimizer))} trains the same parameters, and "
                    f"its learning rate has stayed at {number(course.rate)} for "
                    f"{plural(course.updates, 'step')} while the schedule went to {number(rate)}.",
                    "Make the scheduler after the optimizer that trains, and pass it that one.",
                    origin=track.built_at,
                )

    def _report_neglect(
        self, track: Track, summary: str, hint: str, origin: Site | None = None
    ) -> None:
        track.is_judged = True
        updates, steps = track.course.updates, track.steps
        self.report(
            "scheduler-not-stepped",
            summary,
            evidence=[
                f"{plural(steps, 'scheduler step')} for {plural(updates, 'optimizer step')}."
            ],
            hint=hint,
            origin=origin or track.origin,
            key=track.built_at,
        )


def _parameter_ids(optimizer: Optimizer) -> set[int]:
    return set(map(id, parameters_of(optimizer)))


def _collapse_hint(track: Track) -> str:
    if not track.steps:
        return "If the decay is meant per epoch, apply it once per epoch and not per batch."
    if round(track.steps / track.course.updates) > 1:
        return "Step the scheduler only when the optimizer steps, and not for every micro-batch."
    return (
        "If its settings count epochs, step the scheduler once per epoch (in Lightning, "
        '`"interval": "epoch"`). Otherwise give it the run\'s total number of optimizer steps: '
        "epochs times batches per epoch."
    )


CHECK = Schedule
