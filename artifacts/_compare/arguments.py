"""Differences in the script's arguments."""

import re
from collections.abc import Iterator
from typing import Any

from .._storage.bundle_data import BundleData
from .._values.config.labels import is_run_label, is_seed, words
from .changes import ABSENT, Change
from .settings import names_config_file, relative

_MAX_ARGUMENTS = 2000
_OPTION = re.compile(r"--?[A-Za-z]")
_ASSIGNMENT = re.compile(r"[+~]*(-{0,2}[A-Za-z_][\w./@-]*)=(.*)", re.DOTALL)


def command(bundle: BundleData) -> list[str]:
    return bundle.environment.command[:_MAX_ARGUMENTS] if bundle.environment else []


def script_position(arguments: list[str]) -> int:
    """Where the script or module stands in `python [-u] (SCRIPT | -m MODULE) ...`."""
    for index, word in enumerate(arguments):
        if word.endswith(".py"):
            return index
        if word == "-m":
            return index + 1
    return int(len(arguments) > 1 and "python" in arguments[0])


def command_changes(a: BundleData, b: BundleData, config: list[Change]) -> Iterator[Change]:
    """Each changed argument, less those whose effect the config shows already."""
    if not (command(a) and command(b)):
        return
    old, new = _arguments(a), _arguments(b)
    parsed = _parsed_names(a) & _parsed_names(b)
    unclaimed = [c for c in config if not any(_is_namesake(name, c) for name in {**old, **new})]
    for name in {**old, **new}:
        if tuple(words(name)) in parsed:  # The config has its value, even if that is the default.
            continue
        change = Change("command", name, old.get(name, ABSENT), new.get(name, ABSENT))
        if change.a == change.b or is_run_label(name, change.a, change.b):
            continue
        is_shown = any(_is_namesake(name, setting) for setting in config)
        is_shown = is_shown or any(_is_renamed(change, setting) for setting in unclaimed)
        if not is_shown and not names_config_file(change, a, b, bool(config)):
            yield change


def _parsed_names(bundle: BundleData) -> set[tuple[str, ...]]:
    return {
        tuple(words(name))
        for source, settings in (bundle.config.by_source() if bundle.config else ())
        if source.kind == "arguments" and isinstance(settings, dict)
        for name in settings
    }


def _arguments(bundle: BundleData) -> dict[str, Any]:
    """By name: the text, True for a bare flag, or a list if the name is repeated."""
    arguments = command(bundle)
    waiting = [relative(word, bundle) for word in arguments[script_position(arguments) + 1 :]][::-1]
    found: dict[str, list[Any]] = {}
    position = 0
    while waiting:
        name = word = waiting.pop()
        value: Any = word
        if assignment := _ASSIGNMENT.fullmatch(word):
            name, value = assignment.groups()
        elif _OPTION.match(word):
            has_value = waiting and not _OPTION.match(waiting[-1])
            value = waiting.pop() if has_value else True
        else:
            position += 1
            name = f"argument {position}"
        found.setdefault(name, []).append(value)
    return {name: values if values[1:] else values[0] for name, values in found.items()}


def _is_namesake(argument: str, setting: Change) -> bool:
    option, key = words(argument.removeprefix("--no-")), words(setting.name)
    return key[-len(option) :] == option or key[: len(option)] == option


def _is_renamed(argument: Change, setting: Change) -> bool:
    """As `-b` for `batch_size`. Equal numbers never stand for a seed."""
    pairs = [(argument.a, setting.a), (argument.b, setting.b)]
    is_alike = all(_is_value(text, value) for text, value in pairs if text is not ABSENT)
    return is_alike and is_seed(argument.name) <= is_seed(setting.name)


def _is_value(text: Any, value: Any) -> bool:
    if isinstance(value, list):
        return any(_is_value(text, item) for item in value)
    if not isinstance(text, str):
        return text is True and isinstance(value, bool)
    try:
        return bool(float(text) == value)
    except ValueError:
        return text.lower() == str(value).lower()
