"""Tells the options of `python` itself from the program that it was asked to run."""

from typing import NamedTuple

_TAKE_A_VALUE = "WX"
_BEGIN_THE_PROGRAM = "cm"


class Command(NamedTuple):
    # Such as -u and -X dev.
    flags: list[str]
    # A script or `-m module`, and its arguments, as `artifacts run` takes them.
    program: list[str]


def split_command(original: list[str]) -> Command:
    """Takes `sys.orig_argv`: unlike `sys.argv` it keeps `-m module`, and no script edits it."""
    flags: list[str] = []
    words = iter(original[1:])
    for word in words:
        if word == "--":
            break
        if word == "-" or not word.startswith("-"):
            return Command(flags, [word, *words])
        if word == "--check-hash-based-pycs":
            flags += [word, next(words, "")]
            continue
        for position, letter in enumerate(word[1:], start=2):
            if letter in _BEGIN_THE_PROGRAM:
                return Command(flags, [f"-{letter}", *filter(None, [word[position:]]), *words])
            if letter in _TAKE_A_VALUE:
                flags += [f"-{letter}", word[position:] or next(words, "")]
                break
            flags.append(f"-{letter}")
    return Command(flags, list(words))
