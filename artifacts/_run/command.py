"""The command line that starts the script under our launcher."""

from __future__ import annotations

import json
import sys
from dataclasses import asdict
from pathlib import Path

from .plan import Plan

_BOOTSTRAP = Path(__file__).with_name("bootstrap.py")
_TAKE_A_VALUE = "WX"
_END_THE_FLAGS = "cm"


def interpreter_flags(original: list[str]) -> list[str]:
    """The options of `python` itself, such as -u and -X dev, in a `sys.orig_argv`."""
    flags: list[str] = []
    words = iter(original[1:])
    for word in words:
        if word == "--check-hash-based-pycs":
            flags += [word, next(words)]
            continue
        if word in ("-", "--") or not word.startswith("-"):
            break
        for position, letter in enumerate(word[1:], start=2):
            if letter in _END_THE_FLAGS:
                return flags
            if letter in _TAKE_A_VALUE:
                flags += [f"-{letter}", word[position:] or next(words)]
                break
            flags.append(f"-{letter}")
    return flags


def launcher_command(plan: Plan, link: dict[str, int] | None) -> list[str]:
    assert plan.command is not None
    flags = interpreter_flags(sys.orig_argv)
    settings = {
        "directory": str(plan.directory),
        "directory_is_chosen": plan.directory_is_chosen,
        "options": asdict(plan.options),
        "flags": flags,
        "link": link,
    }
    return [sys.executable, *flags, str(_BOOTSTRAP), json.dumps(settings), *plan.command]
