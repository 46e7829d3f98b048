"""Tells the settings that say which run or process this is from those that say what it does."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from typing import Any

# What a run is called and where it writes, which is new for every run.
_RUN_LABEL = re.compile(
    r"(^|_)("
    r"(run|job|exp|experiment|attempt|trial)_?(id|name|dir)|timestamp|start_time|pid|hostname"
    r"|(out|output|log|logging|save|work|cache|tmp|temp|results?)_?(dir|directory|folder|root)"
    r"|(out|output|log)_?(path|file)|(master|main_process)_(port|addr)"
    r"|(local|global|node|machine)_rank"
    r")$"
)
# Unless it is a path, `out` may be a layer's width or its activation.
_LABEL_IF_PATH = ("out", "output", "cwd")
_PATH = re.compile(r"[/\\]|\.[A-Za-z]")
_DATE = re.compile(r"(?<!\d)(20\d\d)[-_./]?(\d\d)[-_./]?(\d\d)")
_EPOCH_SECONDS = re.compile(r"(?<![\d.])\d{10}(?!\d)")
_NUMBERED_DEVICE = re.compile(r"(cuda|xpu|npu|hpu):\d+")
_DAY = 86_400


def words(name: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", name).lower())


def is_seed(key: str) -> bool:
    return "seed" in key.lower() or words(key)[-2:] == ["random", "state"]


def is_run_label(key: str, *values: Any) -> bool:
    name = "_".join(words(key))
    if name in _LABEL_IF_PATH:
        return any(type(value) is str and _PATH.search(value) for value in values)
    return _RUN_LABEL.search(name) is not None


def unsteady_keys(
    settings: Any, typed: str, during: tuple[float, float], above: str = ""
) -> Iterator[str]:
    """The dotted keys whose values the same command would not give again, or on another rank.

    `typed` is the command line, and `during` the run's start and end.
    """
    for name, value in settings.items() if isinstance(settings, dict) else ():
        key = f"{above}{name}"
        if isinstance(value, dict):
            yield from unsteady_keys(value, typed, during, f"{key}.")
        elif is_seed(key):
            continue
        # By itself, `rank` may be LoRA's.
        elif is_run_label(key, value) or (name == "rank" and "world_size" in settings):
            yield key
        elif not isinstance(value, str) or value in typed:
            continue
        elif _NUMBERED_DEVICE.fullmatch(value) or _tells_the_time(value, *during):
            yield key


def _tells_the_time(text: str, start: float, end: float) -> bool:
    times = [float(digits) for digits in _EPOCH_SECONDS.findall(text)]
    for year, month, day in _DATE.findall(text):
        with suppress(ValueError):
            times.append(datetime(int(year), int(month), int(day), 12).timestamp())
    return any(start - _DAY <= moment <= end + _DAY for moment in times)
