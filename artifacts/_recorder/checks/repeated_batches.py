"""The same random batches from each worker, in each epoch, or at each step."""

from __future__ import annotations

import sys
from collections import Counter

from torch.utils.data import DataLoader

from ..._host.sites import Site, is_user_file
from ..._host.stand_ins import passes_call_on
from ..._values import peek
from ..._values.text import plural
from .measuring.epochs import COMPARED, Epoch, Repetition, repetition
from .measuring.fingerprints import Fingerprint, fingerprint
from .measuring.generators import generators_within
from .measuring.reseeding import Repeats, Reseeding
from .measuring.seeding_calls import Seeding, listen_to_seeding
from .measuring.worker_draws import WorkerDraws
from .watching import wording
from .watching.check import Check
from .watching.events import Backward, Call, ModuleCall, Update
from .watching.weak_map import WeakMap

_ID = "repeated-batches"
_MAX_LOOPS, _MAX_EPOCHS, _EPOCHS_WITH_DRAWS = 32, 12, 3
_MAX_CALLS_IN_A_PASS = 4
_SEEDED_SAMPLES = 8


class RepeatedBatches(Check):
    needs = "no training was seen to follow a DataLoader, or a call that seeds a generator"

    def start(self) -> None:
        # By the line that iterates: the epochs that were trained on, since the last new optimizer.
        self._loops: dict[Site | None, list[Epoch]] = {}
        self._epochs: WeakMap[object, tuple[Site | None, Epoch]] = WeakMap()
        self._starting: tuple[Site | None, Epoch] | None = None
        # The one whose dataset is being read, and the seeds that this has set.
        self._fetching: Epoch | None = None
        self._seeds: Counter[tuple[Site, str, int]] = Counter()
        # The one that gave the last batch, until that turns out to be trained on or not.
        self._latest: tuple[Site | None, Epoch] | None = None
        self._is_with_gradients = False
        self._reseeding = Reseeding()
        self._inputs: list[Fingerprint] = []
        self._cancel = listen_to_seeding(self, before=self._will_seed, after=self._seeded)
        self.run.listen(self, DataLoader, "__init__", after=self._loader_built)
        self.run.listen(self, DataLoader, "__iter__", before=self._starts, after=self._started)
        iterator = getattr(sys.modules[DataLoader.__module__], "_BaseDataLoaderIter", None)
        if iterator is None:
            self.cannot_run("this torch does not show the batches of a DataLoader")
        else:
            self.run.listen(self, iterator, "__next__", before=self._asked, after=self._given)

    def stop(self) -> None:
        self._cancel()

    def _loader_built(self, call: Call) -> None:
        self.run.names.note_built(call.args[0], call.frame)

    def _starts(self, call: Call) -> None:
        loop, self._starting = call.site, None
        if loop not in self._loops and len(self._loops) >= _MAX_LOOPS:
            return
        earlier = self._loops.setdefault(loop, [])
        if len(earlier) >= _MAX_EPOCHS or self.has_reported(_ID):
            return
        caller = call.frame
        while passes_call_on(caller) and caller.f_back is not None:
            caller = caller.f_back
        built = self.run.names.built_at(call.args[0])
        epoch = Epoch.of(call.args[0], loop, built, is_user_file(caller.f_code.co_filename))
        if epoch.workers and len(earlier) < _EPOCHS_WITH_DRAWS:
            epoch.draws = WorkerDraws()
            epoch.draws.open()
        self._starting, self._fetching = (loop, epoch), epoch
        self._seeds.clear()

    def _started(self, call: Call) -> None:
        WorkerDraws.close()
        starting, self._starting, self._fetching = self._starting, None, None
        self._epochs.pop(call.result)
        if starting is not None and type(call.result).__weakrefoffset__:
            self._epochs[call.result] = starting
        if starting is not None and not (starting[1].is_shuffled or starting[1].workers):
            self._reseeding.discount_draws(by_evaluation=False)

    def _asked(self, call: Call) -> None:
        self._fetching = None
        if (known := self._epochs.get(call.args[0])) is not None:
            known[1].asked += 1
            self._fetching = known[1]

    def _given(self, call: Call) -> None:
        self._fetching, self._is_with_gradients = None, False
        self._latest = self._epochs.get(call.args[0])
        if self._latest is None:
            return
        epoch = self._latest[1]
        if epoch.wants(epoch.asked - 1):
            epoch.batches[epoch.asked - 1] = fingerprint(call.result)
        if epoch.is_iterable and epoch.asked == 1:
            source = peek.attribute(
                peek.attribute(call.args[0], "_dataset_fetcher"), "dataset_iter"
            )
            held = generators_within({"": source})
            epoch.is_random |= any(path.isidentifier() for path in held)

    def _will_seed(self, site: Site | None, name: str) -> None:
        if not self._is_fetching():
            self._reseeding.will_seed(site, name)

    def _seeded(self, seeding: Seeding) -> None:
        if self._fetching is None or not self._is_fetching():
            self._reseeding.seeded(seeding)
        elif self._fetching.is_iterable:
            self._fetching.is_random = True
        elif self._fetching.asked <= _SEEDED_SAMPLES:
            self._seeds[seeding.site, seeding.name, seeding.seed] += 1

    def _is_fetching(self) -> bool:
        """The end of an epoch is an exception, of which no listener hears."""
        frame = sys._getframe() if self._fetching is not None else None
        while frame is not None and frame.f_globals.get("__name__") != DataLoader.__module__:
            frame = frame.f_back
        return frame is not None

    def model_starts(self, call: ModuleCall) -> None:
        if call.grad_enabled:
            self._is_with_gradients = True
            if self._reseeding.wants_batches and len(self._inputs) < _MAX_CALLS_IN_A_PASS:
                if not self._inputs:
                    self._reseeding.batch_is_made()
                self._inputs.append(fingerprint([x for x in call.inputs() if not x.requires_grad]))
        elif not self._is_with_gradients:
            self._latest = None

    def model_returned(self, call: ModuleCall) -> None:
        if self._reseeding.open and not call.grad_enabled and not self._inputs:
            self._reseeding.discount_draws(by_evaluation=True)

    def backward_starts(self, backward: Backward) -> None:
        if self._inputs:
            batch, self._inputs = sum(self._inputs, ()), []
            if self._reseeding.open:
                self.looked()
            if (repeats := self._reseeding.trained_on(batch)) is not None:
                self._report(_reseeded(repeats))
        if self._latest is not None:
            (loop, epoch), self._latest = self._latest, None
            epoch.trained += 1
            if epoch.trained <= max(epoch.workers + 2, _SEEDED_SAMPLES):
                self._trained_on(self._loops[loop], epoch)

    def update_returned(self, update: Update) -> None:
        if update.number == 0:
            self._reseeding.start_anew()
            for epochs in self._loops.values():
                epochs[:] = [one for one in epochs[-1:] if one.trained <= COMPARED]

    def _trained_on(self, epochs: list[Epoch], epoch: Epoch) -> None:
        if epoch.trained == 1:
            epochs.append(epoch)
            self.looked()
        # The line that seeds is the better origin, and is known once its round is complete.
        if not epochs or epochs[-1] is not epoch or (self._reseeding.open and len(epochs) == 2):
            return
        if (found := self._seeded_for_each_sample(epoch) or repetition(epochs)) is not None:
            self._report(found)

    def _seeded_for_each_sample(self, epoch: Epoch) -> Repetition | None:
        if epoch.trained < 2 or len({seed for _, _, seed in self._seeds}) != 1:
            return None
        (site, name, seed), count = self._seeds.most_common(1)[0]
        if count < _SEEDED_SAMPLES:
            return None
        return Repetition(
            f"The dataset repeats the same random numbers: as it fetches samples, "
            f"{wording.line(site)} gives {name} the same seed, {seed}, again and again.",
            f"It did so {count} times for the first {plural(epoch.asked, 'batch')} of an epoch.",
            "Seed once, at the start of the run, or make the seed depend on the index and epoch.",
            site,
        )

    def _report(self, found: Repetition) -> None:
        self.report(
            _ID, found.summary, evidence=[found.evidence], hint=found.hint, origin=found.origin
        )


def _reseeded(repeats: Repeats) -> Repetition:
    seeding, site = repeats.seeding, repeats.seeding.site
    what, when = ("batch", "step") if repeats.batches == 1 else ("batches", "epoch")
    return Repetition(
        f"Training repeats the same random {what}: {wording.line(site)} gives {seeding.name} the "
        f"same seed, {seeding.seed}, again and again, and each {when} that follows draws the same "
        "random numbers.",
        f"After each of {repeats.rounds} such calls in a row, the model's inputs had identical "
        f"sampled values for {plural(repeats.batches, 'backward pass')}.",
        "Seed once, before the training loop. For a repeatable evaluation, use a generator of its "
        "own, or seed inside `torch.random.fork_rng()`.",
        site,
    )


CHECK = RepeatedBatches
