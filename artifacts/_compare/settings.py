"""Differences in what a run was told to do: its config, command line and seed."""

import re
import shlex
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

from .._storage.bundle_data import BundleData
from .changes import ABSENT, Change
from .values import differences, words

# Settings that say what a run is called and where it writes, which is new for every run.
_RUN_LABEL = re.compile(
    r"(^|_)("
    r"(run|job|exp|experiment|attempt|trial)_?(id|name|dir)|timestamp|start_time|pid|hostname"
    r"|(out|output|log|logging|save|work|cache|tmp|temp|results?)_?(dir|directory|folder|root)"
    r"|(out|output|log)_?(path|file)|(master|main_process)_(port|addr)"
    r")$|^(out|output|cwd)$"
)
_MAX_ARGUMENTS = 2000


def is_run_label(key: str) -> bool:
    return _RUN_LABEL.search("_".join(words(key))) is not None


def config_changes(a: BundleData, b: BundleData) -> list[Change]:
    if a.config is None or b.config is None:
        return []
    found = differences("config", a.config.config, b.config.config)
    return [change for change in found if not _is_same_place(change, a, b)]


def seed_changes(a: BundleData, b: BundleData) -> Iterator[Change]:
    if a.rng is None or b.rng is None or not (has_torch(a) and has_torch(b)):
        return
    old, new = (ABSENT if seed is None else seed for seed in (a.rng.seed, b.rng.seed))
    if old != new:
        yield Change("seed", "seed", old, new)


def is_seed_explained(seed: Change, shown: list[Change]) -> bool:
    return any(_sets_seed(change, seed.a, seed.b) for change in shown)


def has_torch(bundle: BundleData) -> bool:
    """A run that died before it imported torch has none of torch's settings."""
    return bool(bundle.environment and bundle.environment.flags)


def command(bundle: BundleData) -> list[str]:
    return bundle.environment.command[:_MAX_ARGUMENTS] if bundle.environment else []


def command_changes(a: BundleData, b: BundleData, config: list[Change]) -> Iterator[Change]:
    """The script's arguments, less those whose effect the config shows already."""
    if not (command(a) and command(b)):
        return
    old, new = _arguments(a), _arguments(b)
    left_old: list[str] = []
    left_new: list[str] = []
    for kind, i, i_end, j, j_end in SequenceMatcher(None, old, new, False).get_opcodes():
        if kind != "equal":
            left_old += [x for x in old[i:i_end] if not _is_explained(x, a, config)]
            left_new += [x for x in new[j:j_end] if not _is_explained(x, b, config)]
    if sorted(left_old) != sorted(left_new):
        before, after = (shlex.join(left) or ABSENT for left in (left_old, left_new))
        yield Change("command", "arguments", before, after)


def script_position(arguments: list[str]) -> int:
    """Where the script or module stands in `python [-u] (SCRIPT | -m MODULE) ...`."""
    for index, word in enumerate(arguments):
        if word.endswith(".py"):
            return index
        if word == "-m":
            return index + 1
    return int(len(arguments) > 1 and "python" in arguments[0])


def _arguments(bundle: BundleData) -> list[str]:
    """Each option joined to its value, as in `--lr=0.1`."""
    arguments = command(bundle)
    joined: list[str] = []
    for word in arguments[script_position(arguments) + 1 :]:
        word = _relative(word, bundle)
        if joined and _is_option(joined[-1]) and "=" not in joined[-1] and not _is_option(word):
            joined[-1] += f"={word}"
        else:
            joined.append(word)
    return joined


def _is_option(word: str) -> bool:
    return re.match(r"--?[A-Za-z]", word) is not None


def _is_explained(argument: str, bundle: BundleData, config: list[Change]) -> bool:
    name, has_value, value = argument.partition("=")
    is_named = bool(has_value) or _is_option(name)
    value = value if is_named else argument
    if is_named and is_run_label(name):
        return True
    if bundle.config and value.lower().endswith((".yaml", ".yml", ".json", ".toml")):
        # A config file counts by its contents, if those were captured.
        source = _relative(bundle.config.source or "", bundle)
        if config or source.endswith(value.removeprefix("./")):
            return True
    option = words(name.removeprefix("--no-")) if is_named else None
    for change in config:
        key = words(change.name)
        if option and (key[-len(option) :] == option or key[: len(option)] == option):
            return True
        if value and any(_is_value(value, side) for side in (change.a, change.b)):
            return True
    return False


def _is_value(text: str, value: Any) -> bool:
    if isinstance(value, list):
        return any(_is_value(text, item) for item in value)
    try:
        return bool(float(text) == value)
    except ValueError:
        return text.lower() == str(value).lower()


def _sets_seed(change: Change, old: Any, new: Any) -> bool:
    if change.patch:
        edited = (line for line in change.patch.split("\n")[2:] if line[:1] in ("+", "-"))
        return any("seed" in line.lower() for line in edited)
    text = f"{change.name} {change.a} {change.b}" if change.section == "command" else change.name
    return "seed" in text.lower() or (change.a, change.b) == (old, new)


def _is_same_place(change: Change, a: BundleData, b: BundleData) -> bool:
    """Whether two paths differ only in where the project lies."""
    texts = isinstance(change.a, str) and isinstance(change.b, str)
    return texts and _relative(change.a, a) == _relative(change.b, b)


def _relative(text: str, bundle: BundleData) -> str:
    cwd = bundle.environment.cwd if bundle.environment else None
    folder = (cwd or "").rstrip("/\\")
    if not folder:
        return text
    return "." if text == folder else text.replace(folder + "/", "").replace(folder + "\\", "")
