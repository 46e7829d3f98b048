"""The script's memory over time, and whether it points to the kernel's out-of-memory killer."""

from __future__ import annotations

from contextlib import suppress
from typing import NamedTuple

import psutil

from ..._host.memory_limits import Counters
from ..._values.outline import Outline
from ..._values.text import format_size

_STRETCHES = 100
_NEARLY_FULL = 0.9


class _Peak(NamedTuple):
    step: int
    rss: int


class MemoryHistory:
    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._kills_before = (counters.kills_in_cgroup(), counters.kills_on_machine())
        self._earlier: Outline[_Peak] = Outline(lambda peaks: [[p.rss for p in peaks]], _STRETCHES)
        self._latest: _Peak | None = None

    @property
    def peaks(self) -> list[_Peak]:
        """Over the whole run, thinned."""
        return [] if self._latest is None else [*self._earlier.items(), self._latest]

    def sample(self, process: psutil.Process, step: int | None) -> None:
        with suppress(psutil.Error):
            self.add(step or 0, process.memory_info().rss)

    def add(self, step: int, rss: int) -> None:
        """Keeps the highest value of each step."""
        if not rss:  # The process is ending.
            return
        if self._latest is not None and self._latest.step == step:
            rss = max(rss, self._latest.rss)
        elif self._latest is not None:
            self._earlier.add(self._latest)
        self._latest = _Peak(step, rss)

    def explain_kill(self) -> tuple[bool, str]:
        """For a SIGKILL: whether the OOM killer is the likely sender, and why we think so."""
        limit = self._counters.limit()
        # Memory drains while a killed process ends, so the very last sample may be too low.
        used = self.peaks[-1].rss if self.peaks else 0
        usage = f"It was using {format_size(used)} of the {format_size(limit)} that it could have."
        if len(self.peaks) > 1 and used > 1.5 * self.peaks[0].rss:
            first = self.peaks[0]
            usage += f" At step {first.step} it was {format_size(first.rss)}."
        in_cgroup, on_machine = self._kills_before
        if _rose(in_cgroup, self._counters.kills_in_cgroup()):
            sign = "its cgroup counted an OOM kill during the run"
        elif in_cgroup is None and _rose(on_machine, self._counters.kills_on_machine()):
            sign = "the machine counted an OOM kill during the run"
        elif used >= _NEARLY_FULL * limit:
            sign = "its memory was nearly full"
        else:
            return (
                False,
                f"Nothing shows who sent the signal; a lack of memory is unlikely. {usage}",
            )
        return True, f"The kernel's out-of-memory (OOM) killer probably ended it: {sign}. {usage}"


def _rose(before: int | None, after: int | None) -> bool:
    return before is not None and after is not None and after > before
