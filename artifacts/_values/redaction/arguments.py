"""Finds the secrets among a command's words, be they a list or a line of text."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .keys import (
    Suspicion,
    ends_in_secret,
    is_field_name,
    is_secret,
    is_usual_name,
    suspicion,
)
from .likeness import could_be_secret, is_place, looks_made_up, names_something
from .spans import Found


class _Options(NamedTuple):
    # Those that take `user:password`, and those that take a secret alone.
    login: tuple[str, ...] = ()
    secret: tuple[str, ...] = ()
    # For a program that takes them only after this word.
    verb: str | None = None
    # MySQL's `-p name` names a database.
    attached_only: bool = False


# Options whose names do not give them away.
_PROGRAMS = {
    **dict.fromkeys(("http", "https", "xh"), _Options(login=("-a", "--auth"))),
    **dict.fromkeys(("mysql", "mysqldump", "mariadb"), _Options((), ("-p",), attached_only=True)),
    **dict.fromkeys(("mongo", "mongosh", "mongodump", "sshpass", "twine"), _Options((), ("-p",))),
    **dict.fromkeys(("az", "docker", "helm", "oc", "podman"), _Options((), ("-p",), "login")),
    **dict.fromkeys(("unzip", "zip"), _Options(secret=("-P",))),
    "curl": _Options(login=("-u", "-U", "-E", "--user", "--proxy-user", "--cert")),
    "lftp": _Options(login=("-u",)),
    "redis-cli": _Options(secret=("-a",)),
    "smbclient": _Options(login=("-U", "--user")),
}
_ANY_PROGRAM = _Options(login=("--user", "--proxy-user", "--basic-auth"))
_OPTIONS = {name for options in _PROGRAMS.values() for name in (*options.login, *options.secret)}
_LETTERS = "".join(sorted(name[1] for name in _OPTIONS if len(name) == 2))
_LONG_OPTIONS = "|".join(sorted(name[1:] for name in _OPTIONS if len(name) > 2))
_OPTION = re.compile(rf"""-(?<=[\s"']-)(?:[A-Za-z]{{0,8}}[{_LETTERS}]|{_LONG_OPTIONS})""")
_PROGRAM = re.compile(rf"(?:\b|(?<=\\n))({'|'.join(_PROGRAMS)})(?:\.exe)?(?= |[\"'],)")
_LONGEST_LEAD = 400
_LONGEST_COMMAND = 4000
_MOST_WORDS = 1000
_GAP = r"""(?:[ \t]|\\\r?\n[+-]?)"""
# A quote in the middle of a word more likely closes the string that holds the command.
_QUOTED_PART = r"""(?:(?<=[\s:=])|(?<=\s-\w))(?:\\"[^"\n]*\\"|"[^"\n]*"|'[^'\n]*')"""
_SHELL_WORD = re.compile(rf"""{_GAP}+((?:[^\s"'`;|&\\]|&(?=\w)|\\[^\s"'nrt]|{_QUOTED_PART})+)""")
_LIST_ITEM = re.compile(r""",\s*(?:[+-]\s+)?(?:f?"([^"\n]*)"|f?'([^'\n]*)'|()[\w.]+)""")
_LOGIN = re.compile(r"""\\?["']?(?P<user>[^:%,]*)[:%,]\\?["']?(?P<secret>.*?)\\?["']?""", re.DOTALL)
_QUOTED = re.compile(r"""\\?["']?(?P<user>)(?P<secret>.*?)\\?["']?""", re.DOTALL)
_OVERRIDE = re.compile(r"([\w.+~/@-]+)=")
_NAME = re.compile(r"[A-Za-z_][\w.-]{0,127}")
_SWITCHES = ("true", "false", "null", "none")


class InWord(NamedTuple):
    word: int
    start: int
    end: int


def find_in_arguments(words: Sequence[str], *, is_command: bool = True) -> Iterator[InWord]:
    """`--key value`, `key=value`, `KEY value` and the options of known programs.

    Unless `is_command` says so, the words may be any list of strings.
    """
    yield from _of_programs(words)
    flag = ""
    for index, word in enumerate(words):
        previous = words[index - 1] if index else ""
        is_listed = flag.endswith("s") and not word.startswith("-") and looks_made_up(word)
        if _is_flag(previous) and not word.startswith("--") and is_secret(previous, word):
            flag = previous
            yield InWord(index, 0, len(word))
        elif is_listed or (
            is_value_of(previous, word, is_command=is_command)
            and not passes_on_a_variable(words[index - 2] if index > 1 else "", previous)
        ):
            yield InWord(index, 0, len(word))
        else:
            flag = ""
            if start := _value_of_override(word):
                yield InWord(index, start, len(word))


def find_in_commands(text: str) -> Iterator[Found]:
    """After a known program's name, in a shell's line or in a list of strings."""
    position = 0
    # Options are much rarer than the letters that a program's name starts with.
    for option in _OPTION.finditer(text):
        position = max(position, option.start() - _LONGEST_LEAD)
        while program := _PROGRAM.search(text, position, option.start()):
            words, starts, position = _words_after(program)
            for index, start, end in _of_programs(words):
                yield Found(starts[index] + start, starts[index] + end, quoted=False)
        position = max(position, option.start())


def _words_after(program: re.Match[str]) -> tuple[list[str], list[int], int]:
    """The command's words, where each starts, and where the last ends."""
    text, position = program.string, program.end()
    is_list = text[position] != " "
    pattern, limit = _LIST_ITEM if is_list else _SHELL_WORD, position + _LONGEST_COMMAND
    position += is_list
    words, starts = [program[1]], [program.start()]
    while word := pattern.match(text, position, limit):
        position = word.end()
        words.append(word[word.lastindex or 0])
        starts.append(word.start(word.lastindex or 0))
    return words, starts, position


def may_hold_secret(words: Sequence[str]) -> bool:
    """A quick look at a list of strings, which is more often a vocabulary than a command."""
    return words[0].rpartition("/")[2] in _PROGRAMS or any(
        " " not in word and suspicion(word) and (word.startswith("--") or word[:1].isalpha())
        for word in words[:_MOST_WORDS]
    )


def _is_flag(word: str) -> bool:
    return word.startswith("-") and "=" not in word


def is_value_of(name: str, value: str, *, is_command: bool) -> bool:
    """As in `--opts DB.PASSWORD value`. Two names in a row are no pair."""
    if not (level := suspicion(name)) or not _NAME.fullmatch(name) or value.startswith("-"):
        return False
    if value.lower() in _SWITCHES:
        return False
    if "." in name and ends_in_secret(name):
        return could_be_secret(level, value, is_sure=not (is_place(value) or is_usual_name(value)))
    if is_field_name(value) or _OVERRIDE.match(value.rstrip("=")):
        return False
    is_setting = is_command and not (name.isalpha() and name.endswith("s"))
    is_sure = is_setting and ends_in_secret(name) and not names_something(value)
    return could_be_secret(level, value, is_sure=is_sure)


def passes_on_a_variable(flag: str, name: str) -> bool:
    """As in `docker run -e HF_TOKEN image`, where no value follows."""
    return "." not in name and (flag in ("-e", "-x") or flag.startswith(("--env", "--secret")))


def _value_of_override(word: str) -> int | None:
    """Also of one that is an option's value, as in `--set=db.password=value`."""
    position = 0
    for _ in range(2):
        if (name := _OVERRIDE.match(word, position)) is None:
            break
        position = name.end()
        if is_secret(name[1], word[position:]):
            return None if word[position:].lower() in _SWITCHES else position
    return None


def _of_programs(words: Sequence[str]) -> Iterator[InWord]:
    options = _ANY_PROGRAM
    for index, word in enumerate(words):
        if not word.startswith("-"):
            known = _PROGRAMS.get(word.rpartition("/")[2].removesuffix(".exe"))
            if known and (known.verb is None or known.verb in words[index : index + 3]):
                options = known
            elif word == "ssh":  # What sshpass runs has a `-p` of its own.
                options = _ANY_PROGRAM
            continue
        for names, pattern in ((options.login, _LOGIN), (options.secret, _QUOTED)):
            place = _place_of_value(words, index, names)
            if place is None or (options.attached_only and place[0] != index):
                continue
            value = pattern.fullmatch(words[place[0]], place[1])
            if value and (part := _secret_part(value, is_known=options is not _ANY_PROGRAM)):
                yield InWord(place[0], *value.span(part))


def _place_of_value(
    words: Sequence[str], index: int, names: tuple[str, ...]
) -> tuple[int, int] | None:
    """The word and the offset in it, for `-u x`, `-ux`, `-sSu x` and `--user=x`."""
    word = words[index]
    for name in names:
        is_short = len(name) == 2
        if is_short and word.startswith(name) and len(word) > 2:
            return index, 2
        if word.startswith(f"{name}="):
            return index, len(name) + 1
        is_bundled = is_short and word[1:].isalpha() and word.endswith(name[1])
        if (word == name or is_bundled) and index + 1 < len(words):
            return None if words[index + 1].startswith("-") else (index + 1, 0)
    return None


def _secret_part(login: re.Match[str], *, is_known: bool) -> str | None:
    user, secret = login["user"], login["secret"]
    if not secret:  # A key may stand for the user.
        return "user" if looks_made_up(user) else None
    # Docker's `--user 1000:1000` is no login.
    if secret.startswith(("$", "{")) or (not is_known and (secret.isdigit() or secret == user)):
        return None
    return "secret" if could_be_secret(Suspicion.CERTAIN, secret, is_sure=True) else None
