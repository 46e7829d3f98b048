"""The script's memory over time, and whether it points to the kernel's out-of-memory killer."""

from __future__ import annotations

import re
from collections import deque
from contextlib import suppress
from pathlib import Path

import psutil

_POINTS = 200
_NEARLY_FULL = 0.9


class Counters:
    """What Linux tells about OOM kills and limits. Elsewhere it tells nothing."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._vmstat = root / "proc/vmstat"
        self._groups = _memory_cgroups(root)

    def kills_in_cgroup(self) -> int | None:
        # Cgroup v2, then v1. The innermost group that counts is the one that we are in.
        files = (g / name for g in self._groups for name in ("memory.events", "memory.oom_control"))
        return next((count for count in map(_kill_count, files) if count is not None), None)

    def kills_on_machine(self) -> int | None:
        return _kill_count(self._vmstat)

    def limit(self) -> int:
        names = ("memory.max", "memory.limit_in_bytes")
        texts = (_read(group / name).strip() for group in self._groups for name in names)
        return min([psutil.virtual_memory().total, *(int(t) for t in texts if t.isdigit())])


def _memory_cgroups(root: Path) -> list[Path]:
    groups = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, path = line.partition(":")[2].partition(":")
        if not controllers or "memory" in controllers.split(","):
            mount = root / "sys/fs/cgroup" / controllers
            own = Path(path.lstrip("/"))
            groups += [mount / folder for folder in (own, *own.parents)]
    return groups


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""


def _kill_count(path: Path) -> int | None:
    found = re.search(r"^oom_kill (\d+)$", _read(path), re.MULTILINE)
    return int(found[1]) if found else None


class MemoryRecord:
    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._kills_before = (counters.kills_in_cgroup(), counters.kills_on_machine())
        self.points: deque[dict[str, int]] = deque(maxlen=_POINTS)

    def sample(self, process: psutil.Process, step: int | None) -> None:
        with suppress(psutil.Error):
            self.add(step or 0, process.memory_info().rss)

    def add(self, step: int, rss: int) -> None:
        """Keeps the highest value of each step."""
        if not rss:  # The process is ending.
            return
        if self.points and self.points[-1]["step"] == step:
            rss = max(rss, self.points.pop()["rss"])
        self.points.append({"step": step, "rss": rss})

    def explain_kill(self) -> tuple[bool, str]:
        """For a SIGKILL: whether the OOM killer is the likely sender, and why we think so."""
        limit = self._counters.limit()
        # Memory drains while a killed process ends, so the very last sample may be too low.
        used = self.points[-1]["rss"] if self.points else 0
        usage = f"It was using {_size(used)} of the {_size(limit)} that it could have."
        if len(self.points) > 1 and used > 1.5 * self.points[0]["rss"]:
            first = self.points[0]
            usage += f" At step {first['step']} it was {_size(first['rss'])}."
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


def _size(count: int) -> str:
    return f"{count / 2**30:.1f} GiB" if count >= 2**30 else f"{count / 2**20:.0f} MiB"
