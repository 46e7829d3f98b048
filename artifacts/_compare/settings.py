"""Differences in what a run was told to do: its config and seed."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .._records.config import Config, ConfigSource
from .._storage.bundle_data import BundleData
from .._values.config.labels import is_run_label, is_seed, words
from .._values.redaction.keys import MARKER
from .changes import ABSENT, Change, Remarks
from .values import differences, mentions

_Source = tuple[ConfigSource, Any]
_DEVICE = re.compile(r"\w+:\d+")


def config_changes(a: BundleData, b: BundleData, remarks: Remarks) -> list[Change]:
    """One for each setting, however many sources repeat it."""
    if a.config is None or b.config is None:
        return []
    changes: list[Change] = []
    labels, followers, unset = [], [], []
    for (source, old), (other, new) in _paired(a.config, b.config, remarks):
        earlier = list(changes)
        is_parsed = any(each.kind in ("arguments", "hydra") for each in a.config.sources)
        # A config that was given, or an older bundle's, names no sources.
        is_variable = source.kind == other.kind == "script" and bool(a.config.sources)
        for change in differences("config", old, new):
            if _is_same_place(change, a, b) or any(_repeats(change, e) for e in earlier):
                continue
            if is_seed(change.name):
                changes.append(change)
            elif is_variable and is_parsed and earlier:
                followers.append(change.name)
            elif is_variable and _is_unset_by_failure(change, a, b):
                unset.append(change.name)
            elif _is_label(change, source, other, is_variable and is_parsed):
                labels.append(change.name)
            else:
                is_taken = any(change.name == shown.name for shown in earlier)
                changes.append(
                    replace(change, name=f"{other.name}: {change.name}") if is_taken else change
                )
    remarks.note_names("Left out, since they name a run or its output", labels)
    remarks.note_names("Left out, since the script may derive them from the settings", followers)
    remarks.gap_names("settings that the run that failed lacks, and may not have reached", unset)
    if MARKER in str(a.config.config) and MARKER in str(b.config.config):
        remarks.notes.append("Redacted settings look equal, whatever they held.")
    has_effect = not all(names_config_file(change, a, b, True) for change in changes)
    return [change for change in changes if not names_config_file(change, a, b, has_effect)]


def _paired(a: Config, b: Config, remarks: Remarks) -> list[tuple[_Source, _Source]]:
    """By name, then what is left by kind: `good.yaml` stands where `bad.yaml` does."""
    left, right = a.by_source(), b.by_source()
    pairs = []
    for is_pair in (
        lambda x, y: (x[0].name, x[0].kind) == (y[0].name, y[0].kind),
        lambda x, y: x[0].kind == y[0].kind and _share_keys(x[1], y[1]),
        lambda x, y: not (a.sources and b.sources) and _share_keys(x[1], y[1]),
        lambda x, y: not (a.sources or b.sources),
    ):
        for old in list(left):
            if new := next((new for new in right if is_pair(old, new)), None):
                pairs.append((old, new))
                left.remove(old)
                right.remove(new)
    for label, alone in (("A", left), ("B", right)):
        remarks.gap_names(f"settings that only {label} has", [source.name for source, _ in alone])
    order = [source.name for source in a.sources]
    return sorted(pairs, key=lambda pair: order.index(pair[0][0].name) if order else 0)


def _share_keys(a: Any, b: Any) -> bool:
    return isinstance(a, dict) and isinstance(b, dict) and not a.keys().isdisjoint(b)


def _repeats(change: Change, earlier: Change) -> bool:
    is_namesake = words(change.name)[-1:] == words(earlier.name)[-1:]
    return is_namesake and repr((change.a, change.b)) == repr((earlier.a, earlier.b))


def _is_unset_by_failure(change: Change, a: BundleData, b: BundleData) -> bool:
    """A script fills its variables as it goes."""
    return bool((change.a is ABSENT and a.failure) or (change.b is ABSENT and b.failure))


def _is_label(change: Change, a: ConfigSource, b: ConfigSource, is_all_unhashed: bool) -> bool:
    is_unsteady = change.name in a.unhashed and change.name in b.unhashed and not is_all_unhashed
    is_device = any(_DEVICE.fullmatch(str(value)) for value in (change.a, change.b))
    return (is_unsteady and not is_device) or is_run_label(change.name, change.a, change.b)


def names_config_file(change: Change, a: BundleData, b: BundleData, has_effect: bool) -> bool:
    """Such a file counts by its contents, if those or their effect were compared."""
    sides = [(value, side) for value, side in ((change.a, a), (change.b, b)) if value is not ABSENT]
    if not all(isinstance(value, str) for value, _ in sides):
        return False
    if len(sides) == 2 and is_loaded_file(change.a, b.config) and a.files_read:
        # Both runs read it, in different roles.
        return _is_same_file(change.a, change.b)
    if len(sides) == 2 and all(is_loaded_file(value, side.config) for value, side in sides):
        return True
    return has_effect and all(_is_settings_file(value, side) for value, side in sides)


def _is_settings_file(value: str, bundle: BundleData) -> bool:
    if bundle.files_read is None:
        return value.lower().endswith((".yaml", ".yml", ".json", ".toml"))
    return any(file.copy and _is_same_file(value, file.path) for file in bundle.files_read.files)


def is_loaded_file(value: Any, config: Config | None) -> bool:
    if config is None or not isinstance(value, str):
        return False
    files = [source.name for source in config.sources if source.kind == "file"]
    return any(_is_same_file(value, name) for name in files or [config.source or ""])


def _is_same_file(typed: str, name: str) -> bool:
    """Either may start further up."""
    first, second = ("/" + path.replace("\\", "/").lstrip("./@") for path in (typed, name))
    return "." in second and (first.endswith(second) or second.endswith(first))


def seed_changes(a: BundleData, b: BundleData) -> Iterator[Change]:
    if a.rng is None or b.rng is None or not (has_torch(a) and has_torch(b)):
        return
    old, new = (ABSENT if seed is None else seed for seed in (a.rng.seed, b.rng.seed))
    if old != new:
        yield Change("seed", "seed", old, new)


def is_seed_explained(seed: Change, shown: list[Change]) -> bool:
    """Only by a change that is called a seed and shows the very same numbers."""
    numbers = [str(value) for value in (seed.a, seed.b)]
    for change in shown:
        if change.patch:
            lines = [line for line in change.patch.split("\n")[2:] if is_seed(line)]
            old, new = ("\n".join(n for n in lines if n[:1] == sign) for sign in "-+")
            if mentions(old, numbers[0]) and mentions(new, numbers[1]):
                return True
        elif is_seed(change.name) and [str(change.a), str(change.b)] == numbers:
            return True
    return False


def has_torch(bundle: BundleData) -> bool:
    """A run that died before it imported torch has none of torch's settings."""
    return bool(bundle.environment and bundle.environment.flags)


def _is_same_place(change: Change, a: BundleData, b: BundleData) -> bool:
    """Whether two paths differ only in where the project lies."""
    texts = isinstance(change.a, str) and isinstance(change.b, str)
    return texts and relative(change.a, a) == relative(change.b, b)


def relative(text: str, bundle: BundleData) -> str:
    cwd = bundle.environment.cwd if bundle.environment else None
    folder = (cwd or "").rstrip("/\\")
    if not folder:
        return text
    return "." if text == folder else text.replace(folder + "/", "").replace(folder + "\\", "")
