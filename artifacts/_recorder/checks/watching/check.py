"""What a check is. Its module names the subclass `CHECK`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import ClassVar, Protocol

from torch import nn

from ...._host.sites import Site
from ...._records.checks import CheckOutcome, CheckStatus
from ...._records.findings import Finding
from ...._records.site import Place
from .events import Backward, Call, FunctionCall, ModuleCall, Update
from .names import Names

_MAX_FINDINGS_OF_AN_ID = 3

OnCall = Callable[[Call], None]


class Run(Protocol):
    """What a check may ask of the run."""

    names: Names

    @property
    def step(self) -> int:
        """Completed optimizer steps, over all optimizers."""

    @property
    def passes(self) -> int:
        """Completed backward passes."""

    def listen(
        self,
        check: Check,
        owner: object,
        name: str,
        *,
        before: OnCall | None = None,
        after: OnCall | None = None,
    ) -> None:
        """Tell the check of each call to a function or method that `owner` itself defines."""

    def follow(self, check: Check, *, is_on: bool) -> None:
        """While on, it hears of the functions between model calls outside close looks too."""

    def hear_rest_of_pass(self) -> bool:
        """After an update, hear functions before the first model call too, if the pass is close."""

    def add_finding(self, finding: Finding) -> None: ...


class Check:
    """Override the events that it needs; the others cost nothing.

    They are called with gradients off and unseen by the recorder. One that raises ends the check.
    """

    # Its reason in the bundle, if it never called `looked` or `cannot_run`.
    needs: ClassVar[str]

    def __init__(self, run: Run, name: str) -> None:
        self.run = run
        self.name = name
        self.fault: str | None = None
        self._looks = 0
        self._obstacle: str | None = None
        self._reported: dict[str, set[object]] = {}

    def start(self) -> None:
        """Once torch is imported. The place for its state, and for `run.listen`."""

    # At every step, so they must cost next to nothing unless the event is close or sampled.

    def model_starts(self, call: ModuleCall) -> None:
        """A module that no other module called: a model, a criterion, or a layer in Lightning."""

    def model_returned(self, call: ModuleCall) -> None: ...

    def backward_starts(self, backward: Backward) -> None: ...

    def backward_returned(self, backward: Backward) -> None: ...

    def update_starts(self, update: Update) -> None:
        """The gradients are final. With a closure, as in Lightning, that is after it returned."""

    def update_returned(self, update: Update) -> None: ...

    # Only in a close look, and never inside compiled or scripted code.

    def module_starts(self, call: ModuleCall) -> None:
        """At any depth, the outermost too."""

    def module_returned(self, call: ModuleCall) -> None: ...

    def function_returned(self, call: FunctionCall) -> None:
        """Inside a close call, and from its return to the next model call, backward or update."""

    def conclude(self) -> None:
        """Before the export of a run that raised nothing. The run may go on after that."""

    def stop(self) -> None:
        """Undo whatever it did to the run, other than `run.listen`."""

    def looked(self) -> None:
        self._looks += 1

    def cannot_run(self, reason: str) -> None:
        self._obstacle = self._obstacle or reason

    def has_reported(self, finding_id: str, key: object = None) -> bool:
        keys = self._reported.get(finding_id, ())
        return key in keys or len(keys) >= _MAX_FINDINGS_OF_AN_ID

    def report(
        self,
        finding_id: str,
        summary: str,
        *,
        evidence: Iterable[str],
        hint: str,
        origin: Site | None,
        module: nn.Module | None = None,
        key: object = None,
    ) -> None:
        """It is printed at once and cannot be taken back. Each `key` is reported once."""
        if self.has_reported(finding_id, key):
            return
        self._reported.setdefault(finding_id, set()).add(key)
        finding = Finding(
            id=finding_id,
            module=None if module is None else self.run.names.path(module) or None,
            summary=summary,
            evidence=[line for line in evidence if line],
            hint=hint,
            origin=None if origin is None else Place(origin.file, origin.line),
        )
        self.run.add_finding(finding)

    def outcome(self) -> CheckOutcome:
        status: CheckStatus = "found" if self._reported else "passed" if self._looks else "skipped"
        if self.fault is not None:
            return CheckOutcome(self.name, "failed", self._looks, self.fault)
        reason = self._obstacle or (self.needs if status == "skipped" else None)
        return CheckOutcome(self.name, status, self._looks, reason)
