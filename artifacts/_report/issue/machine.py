"""The machine, the packages to install, and what is worth reading of collect_env's report."""

import re
from collections.abc import Iterator

from ..._records.environment import Environment
from ..._storage.bundle_data import BundleData
from ..._storage.layout import IMPORTED_REQUIREMENTS
from ..._values.text import as_displayed, format_size, plural
from .markup import Room, fence, folded, short_prose

# lscpu's fifty lines. The summary above them names the processor.
_CPU = re.compile(r"^CPU:\n(?:.+\n)*\n?", re.MULTILINE)
_UNANSWERED = re.compile(r"^.*(?:Could not collect|: N/A)\n", re.MULTILINE)


def blocks(bundle: BundleData, more_versions: list[str], room: Room) -> Iterator[str]:
    if more_versions:
        yield f"**More versions:** {short_prose(', '.join(more_versions), room(4000))}"
    if bundle.environment:
        yield short_prose(", ".join(filter(None, _summary(bundle.environment))), room(1000))
    yield folded(IMPORTED_REQUIREMENTS, fence(bundle.text(IMPORTED_REQUIREMENTS) or "", room(4000)))
    report = _CPU.sub("", as_displayed(bundle.text("environment.txt") or ""))
    yield folded("Output of collect_env", fence(_UNANSWERED.sub("", report), room(8000)))


def _summary(environment: Environment) -> Iterator[str | None]:
    yield environment.platform
    cores = plural(environment.cpu_count, "CPU") if environment.cpu_count else ""
    yield f"{cores} ({environment.cpu})" if cores and environment.cpu else cores or environment.cpu
    if memory := environment.memory.limit or environment.memory.total:
        yield f"{format_size(memory)} of memory"
    yield environment.cuda and f"CUDA {environment.cuda}"
    yield environment.hip and f"ROCm {environment.hip}"
    for device in environment.devices:
        size = f" with {format_size(device.total_memory)}" if device.total_memory else ""
        yield f"{device.device} ({device.name}{size})"
