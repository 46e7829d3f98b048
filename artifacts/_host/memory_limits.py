"""How much memory this process may have, and how often the kernel has killed for more."""

import re
from pathlib import Path

import psutil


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
