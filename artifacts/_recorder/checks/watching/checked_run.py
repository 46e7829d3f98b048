"""One checked run: makes the checks, and connects them to torch."""

from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from typing import Any

from torch import nn
from torch.autograd.graph import saved_tensors_hooks
from torch.optim import Optimizer
from torch.optim.optimizer import (
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)

from ...._host.stand_ins import StandIns
from ...._records.checks import CHECKS, CheckOutcome
from ...._records.findings import Finding
from ...._torch.internals import Unpacking
from ...loss_calls import LossCalls
from ...state import RunState
from ...switch import switch
from .calls import Calls
from .check import Check, OnCall
from .dispatch import handlers_of, tell
from .events import Call, ModuleCall
from .listening import listen
from .names import Names
from .sampling import Sampling
from .updates import Updates
from .wording import file_name

_EVENTS = (
    *("model_starts", "model_returned", "module_starts", "module_returned", "function_returned"),
    *("backward_starts", "backward_returned", "update_starts", "update_returned"),
    *("start", "conclude", "stop"),
)


class CheckedRun:
    def __init__(
        self, state: RunState, mode: LossCalls, on_finding: Callable[[Finding], None]
    ) -> None:
        self.names = Names()
        self._state, self._on_finding = state, on_finding
        self._sampling = Sampling()
        self._stand_ins = StandIns()
        self._hooks: list[Any] = []
        self.checks: list[Check] = [
            import_module(f"..{name}", __package__).CHECK(self, name) for name in CHECKS
        ]
        self._on = {event: handlers_of(event, self.checks) for event in _EVENTS}
        self._on["model_starts"].insert(0, (None, self._meet))
        self._calls = Calls(self._on, self.names, self._sampling, mode)

    @property
    def step(self) -> int:
        return self._state.step

    @property
    def passes(self) -> int:
        return self._sampling.passes

    def start(self) -> None:
        for kind in (nn.Module, Optimizer):
            self.listen(None, kind, "__init__", after=self._note_built)
        if Unpacking.is_needed:
            Unpacking.is_harmless = True
            self.listen(None, saved_tensors_hooks, "__enter__", before=_forbid_unpacking)
        updates = Updates(self._on, self._calls)
        self._hooks = [
            register_optimizer_step_pre_hook(updates.before_step),
            register_optimizer_step_post_hook(updates.after_step),
        ]
        tell(self._on["start"])
        switch.checks = self._calls

    def stop(self) -> None:
        switch.checks = None
        _forbid_unpacking()
        self._stand_ins.remove()
        while self._hooks:
            self._hooks.pop().remove()
        tell(self._on["stop"])

    def conclude(self) -> None:
        tell(self._on["conclude"])

    def outcomes(self) -> list[CheckOutcome]:
        return [check.outcome() for check in self.checks]

    def add_finding(self, finding: Finding) -> None:
        if finding.origin is not None:
            finding.origin = replace(finding.origin, file=file_name(finding.origin.file))
        self._on_finding(finding)

    def listen(
        self,
        check: Check | None,
        owner: object,
        name: str,
        *,
        before: OnCall | None = None,
        after: OnCall | None = None,
    ) -> None:
        first, last = ([(check, handler)] if handler else [] for handler in (before, after))
        listen(self._stand_ins, owner, name, first, last)

    def follow(self, check: Check, *, is_on: bool) -> None:
        others = [handler for handler in self._calls.followers if handler[0] is not check]
        self._calls.followers = others + [(check, check.function_returned)] * is_on

    def hear_rest_of_pass(self) -> bool:
        self._calls.hears_after_update = self._sampling.pass_is_close
        return self._sampling.pass_is_close

    def _note_built(self, call: Call) -> None:
        self.names.note_built(call.args[0], call.frame)

    def _meet(self, call: ModuleCall) -> None:
        self.names.meet(call.module, call.frame)


def _forbid_unpacking(_call: Call | None = None) -> None:
    Unpacking.is_harmless = False
