"""Finds the config key, model setting or constant that has a given value."""

import re
from collections.abc import Iterator

from ..case import Case
from .origin import Origin

_SIZE_WORDS = frozenset(
    {"n", "num", "size", "max", "dim", "len", "length", "count", "vocab", "class"}
)


def settings_equal_to(case: Case, value: int, about: str) -> list[Origin]:
    """The settings with this value whose names have most in common with `about`."""
    words = _words(about)

    def affinity(name: str) -> float:
        own = _words(name.rpartition(".")[2])
        return len(own & words) + bool(own & _SIZE_WORDS) / 2

    names = [name for name, setting in _whole_number_settings(case).items() if setting == value]
    best = max(map(affinity, names), default=0)
    # A small number equals many settings by chance.
    if not best and (value <= 8 or len(names) > 2):
        return []
    chosen: dict[str, str] = {}
    for name in names:
        if affinity(name) == best:
            chosen.setdefault(name.rpartition(".")[2], name)
    return [Origin("setting", setting=name) for name in chosen.values()][:3]


def _whole_number_settings(case: Case) -> dict[str, int]:
    found = dict(_flatten(case.config.config, "")) | case.clues.settings
    for frame in case.user_frames:
        for local in frame.locals:
            is_setting = local.name.isupper() or _words(local.name) & _SIZE_WORDS
            if is_setting and type(local.value) is int:
                found.setdefault(local.name, local.value)
    return found


def _flatten(settings: object, prefix: str) -> Iterator[tuple[str, int]]:
    if isinstance(settings, dict):
        for key, value in settings.items():
            yield from _flatten(value, f"{prefix}.{key}" if prefix else str(key))
    elif type(settings) is int:
        yield prefix, settings


def _words(name: str) -> set[str]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)
    return {re.sub(r"(?<=ss)es$|(?<!s)s$", "", word.lower()) for word in words}
