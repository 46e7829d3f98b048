"""Turns the checks on and off, and prints and keeps their findings. Imports no torch."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from .._containment import contained, say
from .._own_imports.scope import own_imports
from .._records.checks import CHECKS, CheckOutcome, Checks, by_harm
from .._records.findings import Finding
from .._torch.process_group import seat_in_process_group
from .._values.text import one_line
from .state import RunState

if TYPE_CHECKING:
    from .checks.watching.checked_run import CheckedRun
    from .observer import Observer


class Checking:
    def __init__(self, state: RunState) -> None:
        self._state = state
        self.is_wanted = False
        self.silenced: set[str] = set()
        self._run: CheckedRun | None = None
        self._is_running = False
        self._findings: list[Finding] = []
        self._fault: str | None = None

    def follow(self, observer: Observer | None) -> None:
        """Start or stop the checks, to match `is_wanted`. They need torch, and so the observer."""
        if self.is_wanted and observer is not None and not self._is_running:
            with contained(self._give_up), own_imports():
                from .checks.watching.checked_run import CheckedRun

                self._run = CheckedRun(self._state, observer.loss_calls, self._add)
                self._is_running, self._findings = True, []
                self._run.start()
        elif not self.is_wanted:
            self._stop()

    def _stop(self) -> None:
        if self._run is not None and self._is_running:
            self._is_running = False
            with contained():
                self._run.stop()

    def _give_up(self, reason: str) -> None:
        self._fault = reason
        say(f"artifacts: the run is not checked: {reason}")

    def _add(self, finding: Finding) -> None:
        if finding.id not in self.silenced:
            self._findings.append(finding)
            if _speaks():
                say(notice(finding))
            if self._state.on_finding is not None:
                self._state.on_finding(finding)

    def record(self, silenced: Iterable[str], *, concludes: bool) -> Checks:
        if self._run is None:
            reason = self._fault or "the run did not import torch"
            outcomes = [CheckOutcome(name, reason=reason) for name in CHECKS]
        else:
            if concludes and self._is_running:
                self._run.conclude()
            outcomes = self._run.outcomes()
        silenced = sorted({*silenced, *self.silenced})
        heard = [finding for finding in self._findings if finding.id not in silenced]
        return Checks(outcomes, by_harm(heard), silenced)


def _speaks() -> bool:
    """Ranks mostly find the same. The last has a pipeline's loss; the run's report has them all."""
    rank, world_size = seat_in_process_group() or (0, None)
    return rank in (0, (world_size or 1) - 1)


def notice(finding: Finding) -> str:
    origin = finding.origin
    rows = [
        *(("", line) for line in finding.evidence[:3]),
        ("origin:", f"{origin.file}:{origin.line}" if origin else ""),
        ("hint:", finding.hint),
        ("if meant:", f"--silence {finding.id}, or silence={finding.id!r}"),
    ]
    lines = [f"artifacts: warning: {finding.summary}"]
    lines += [f"  {label:10}{text}" for label, text in rows if text]
    return "\n".join(map(one_line, lines))
