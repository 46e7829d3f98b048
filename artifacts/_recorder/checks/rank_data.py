"""Ranks that DistributedDataParallel averages over, but that all get the same batches."""

from __future__ import annotations

import torch
from torch.utils.data import DataLoader

from ..._diagnosis.across_ranks.replicas import Rank, same_data
from ..._host.sites import Site
from ..._records.findings import Finding
from ..._records.rank_prints import BatchPrint
from .measuring.elements import elements
from .measuring.fingerprints import Fingerprint, bits_of, digest, fingerprint
from .measuring.rank_notes import RankCheck, place_of, seat
from .measuring.seeding_calls import torch_seeding
from .measuring.wrappers import Wrappers
from .watching.events import Backward, Call, ModuleCall

_BATCHES, _CALLS_IN_A_PASS = 6, 4
_ENOUGH_BITS = 16
# The other ranks have left all their batches by these passes.
_LOOKS = (8, 16, 32)


class RankData(RankCheck):
    needs = "no model was trained through DistributedDataParallel on several ranks"
    finding_id = "ranks-same-data"

    def start(self) -> None:
        super().start()
        self._wrappers = Wrappers(self)
        self._inputs: list[Fingerprint] = []
        self._group = self._passes = 0
        self._loader: Site | None = None
        self._seeding: Site | None = None
        self.run.listen(self, DataLoader, "__iter__", after=self._loader_started)
        self.run.listen(self, *torch_seeding(), after=self._seeded)

    def _loader_started(self, call: Call) -> None:
        if not self.prints.batches:
            self._loader = self.run.names.built_at(call.args[0]) or call.site

    def _seeded(self, call: Call) -> None:
        if not self.prints.batches:
            self._seeding = call.site

    def model_starts(self, call: ModuleCall) -> None:
        if self._passes >= _BATCHES or not self._wrappers.all or not call.grad_enabled:
            return
        ddp = self._wrappers.around(call.module)
        ranks = [] if ddp is None else self._wrappers.all[ddp].ranks
        if len(ranks) > 1 and len(self._inputs) < _CALLS_IN_A_PASS:
            self._group = ranks[0]
            self._inputs.append(fingerprint(call.inputs()))

    def backward_starts(self, backward: Backward) -> None:
        if self._inputs:
            self._note(backward)
        if self.prints.batches and seat() is not None:
            self._passes += 1
            if self._passes in (1, _BATCHES, *_LOOKS):
                self.exchange()
            elif _BATCHES < self._passes < _LOOKS[-1]:
                self.exchange_if_due()

    def _note(self, backward: Backward) -> None:
        batch: Fingerprint = sum(self._inputs, ())
        self._inputs.clear()
        if not self.prints.batches:
            self.prints.loader = place_of(self._loader)
            self.prints.seeding = place_of(self._seeding)
            self.prints.seed = None if self._seeding is None else torch.initial_seed()
        losses = [value for loss in backward.losses[:1] for value in elements(loss, 1)]
        self.prints.batches.append(
            BatchPrint(
                passes=self._passes,
                group=self._group,
                digest=digest([field.digest for field in batch]),
                is_telling=bits_of(batch) >= _ENOUGH_BITS,
                loss=digest(losses) if any(losses) else None,
            )
        )
        self.looked()

    def compare(self, ours: Rank, theirs: Rank) -> Finding | None:
        return same_data(ours, theirs)


CHECK = RankData
