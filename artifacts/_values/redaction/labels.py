"""Finds the value after a secret name where no assignment joins them: in logs, tables, markup."""

import re
from collections.abc import Iterable, Iterator

from .arguments import is_value_of, passes_on_a_variable
from .assignments import is_literal
from .keys import Suspicion, ends_in_secret, suspicion
from .likeness import could_be_secret, names_something
from .names import Name
from .spans import Found

BARS = "|│┃║"
_COLOURS = r"(?:\x1b\[[\d;]{0,20}m){0,3}"
_PAD = rf"{_COLOURS}[ \t]{{0,200}}{_COLOURS}"
# What sets a column or a leader off from its label. A type may stand between them.
_LAYOUT = re.compile(
    rf"""[`*]{{0,2}}{_PAD}
    (?: [{BARS}](?:{_PAD}(?:str|string|<class\ 'str'>){_PAD}[{BARS}])?
      | :?[ ]?(?:[.·…_─-][ ]?){{2,200}}[>:]? | ->|→|=>|[:=] | (?<=\t)|(?<=[ ][ ]) ){_PAD}""",
    re.VERBOSE,
)
_PROSE = re.compile(
    r"""["'`]?(?: (?:is|was|are|to|set|now|found|used|value)){0,3}(?: ?[:=]| -)? {1,8}|["']?,[ ]?"""
)
# `<name>value<`, `name="name" value="value"`, and `name: NAME` above `value: value`.
_MARKUP = re.compile(r"""(?:>|["']?,?\s{1,80}(?:[+-]\s{1,80})?["']?value["']?(?:=|: ))(?=[^\s<])""")
_NAME_FIELD = re.compile(r"""(?:<|\b(?:name|key)["']?(?:=|: )["']?)\Z""")
# `${oc.env:NAME,default}` and `${NAME:-default}`, in a secret's value or of a secret variable.
_DEFAULT = re.compile(
    r"""(?:["']?[ ]?[:=][ ]?["']?\$\{(?:oc\.)?(?:env:)?\w{1,80})?(?:, ?|:[-=])"""
    r"""["']?([^\s"'{}$]{1,256})["']?\}"""
)
_VALUE = re.compile(
    rf"""(?:"(?P<double>[^"\n]{{1,4000}})"|'(?P<single>[^'\n]{{1,4000}})'|`(?P<ticks>[^`\n]{{1,4000}})`"""
    rf"""|(?:(?:Bearer|Basic|Token) )?(?P<bare>[^\s"'`<\\\x1b{BARS}]{{1,4000}}))"""
)
_MORE_WORDS = re.compile(rf"(?: [^\s\x1b{BARS}]{{1,80}}){{1,12}}")
_END_OF_CELL = re.compile(rf"{_COLOURS}(?:[ \t]{{0,200}}(?:[{BARS}\r\n]|\Z)|  |\t)")
# A line's start, a cell's, or the end of a logger's prefix.
_LABEL_START = re.compile(
    rf"(?:\A[-+*`\s]*|[{BARS}\]:][ `*]*|\s-\s|[A-Z]{{4}} |─ "
    r"|\s\s|\t|\x1b\[[\d;]*|\A\W?(?:ENV|ARG|setenv|setx) )\Z"
)
_WORD_BEFORE = re.compile(r"(?:[A-Za-z&]{1,12} ){1,2}\Z")
_DESCRIPTION = re.compile(r"\A[^a-z]|\b(?:an?|the|to|for|of|is|not|your)\b|[()]")
_WORD_AND_NUMBER = re.compile(r"[A-Za-z]{4,40}\d{1,8}\b")
_NETRC = re.compile(r"\bmachine \S+\.\S+\s+\Z")
# Most names in a log of JSON, whose values the assignments have dealt with.
_ENTRY = re.compile(r"""["']: (?!["']?\$)""")
_CODE = re.compile(r"[()\[\]{}]")
FIELD_WORDS = frozenset(
    {"count", "default", "description", "email", "host", "login", "name", "optional", "required"}
    | {"status", "string", "type", "user", "username", "value"}
)


def find_labelled_secrets(text: str, names: Iterable[Name], *, python: bool) -> Iterator[Found]:
    """In `python` source, only a value that looks made up counts: the rest is code or prose."""
    done = 0
    for name in names:
        if name.start < done or _ENTRY.match(text, name.end):
            continue
        if found := _labelled(text, _with_its_words(name), python):
            yield found
            done = found.end


def _with_its_words(name: Name) -> Name:
    """ "API key" is one name."""
    if words := _WORD_BEFORE.search(name.before[-26:]):
        whole = words[0] + name.name
        if suspicion(whole) > name.level:
            return Name(whole, suspicion(whole), name.before[: -len(words[0])], name.end)
    return name


def _labelled(text: str, name: Name, python: bool) -> Found | None:
    is_named = ends_in_secret(name.name)
    default = _DEFAULT.match(text, name.end)
    if default and "${" in name.before[-12:] + default[0]:
        is_secret = could_be_secret(name.level, default[1], is_sure=is_named)
        return Found(*default.span(1), quoted=False) if is_secret else None
    if (gap := _MARKUP.match(text, name.end)) and _NAME_FIELD.search(name.before[-12:]):
        is_closed = gap[0] != ">" or "</" in text[gap.end() : gap.end() + 4000].partition("\n")[0]
        return _value(text, name, gap.end(), is_sure=is_named and is_closed and not python)
    is_label = (
        is_named
        and not python
        and ("_" in name.name or bool(_LABEL_START.search(name.before[-40:])))
    )
    if gap := _LAYOUT.match(text, name.end):
        # `key = value` is an assignment, which may well be code.
        is_assignment = gap[0].strip() in ("=", ":") and len(gap[0]) < 40 and " " not in name.name
        if is_assignment:
            return None
        return _value(text, name, gap.end(), is_sure=is_label, in_cell=True)
    if name.name.lower() in ("auth", "pass") or name.name.startswith("-"):
        return None  # A verb, or a flag, which the assignments have dealt with.
    if (gap := _PROSE.match(text, name.end)) is None:
        return None
    is_netrc = name.name == "password" and _NETRC.search(text, max(name.start - 200, 0), name.start)
    is_usual = "pass" in name.name.lower() and bool(_WORD_AND_NUMBER.match(text, gap.end()))
    is_sure = is_named and not python and gap[0][0] == " " and bool(is_usual or is_netrc)
    found = _value(text, name, gap.end(), is_sure=is_sure)
    return found or _setting(text, name, gap, is_label=is_label, python=python)


def _setting(
    text: str, name: Name, gap: re.Match[str], *, is_label: bool, python: bool
) -> Found | None:
    """As in `--opts DB.PASSWORD value`, `["DB.PASSWORD", "value"]` and `ENV PASSWORD value`."""
    value = _VALUE.match(text, gap.end())
    if value is None or not name.name.isupper():
        return None
    start, end = value.span(str(value.lastgroup))
    if gap[0] in ("', ", '", '):
        fits = "." in name.name and not value["bare"]
    elif "--" in name.before:
        flag = name.before[:-1].rpartition(" ")[2]
        fits = gap[0] == " " and not passes_on_a_variable(flag, name.name)
    else:
        is_alone = bool(_END_OF_CELL.match(text, value.end()))
        fits = gap[0] == " " and is_alone and not python and (is_label or "." in name.name)
    word = text[start:end]
    if not fits or is_literal(word) or _CODE.search(word):
        return None
    is_secret = is_value_of(name.name, word, is_command=gap[0] == " ")
    return Found(start, end, quoted=False) if is_secret else None


def _value(
    text: str, name: Name, position: int, *, is_sure: bool, in_cell: bool = False
) -> Found | None:
    match = _VALUE.match(text, position)
    if match is None:
        return None
    start, end = match.span(str(match.lastgroup))
    if in_cell and is_sure and not _END_OF_CELL.match(text, match.end()):
        # Several words are a description, unless they can be a passphrase.
        more = _MORE_WORDS.match(text, end)
        words = text[start : more.end() if more else end]
        is_sure = "pass" in name.name.lower() and not _DESCRIPTION.search(words)
        end = more.end() if more and is_sure else end
    if match["bare"] and not is_sure:
        end = start + len(re.split(r"[,;)\]}]", text[start:end])[0].rstrip(".:"))
        if _CODE.search(text, start, end) or "=" in text[start:end].rstrip("="):
            return None
    is_secret = is_secret_cell(name.name, name.level, text[start:end], is_sure=is_sure)
    return Found(start, end, quoted=False) if is_secret else None


def is_secret_cell(name: str, level: Suspicion, value: str, *, is_sure: bool) -> bool:
    if is_literal(value) or value.lower() in FIELD_WORDS or names_something(value):
        return False
    # `secret | Linear` is from a model's summary, `password  Optional[str]` from a manual.
    is_class = value[:1].isupper() and value.partition("[")[0].isalpha() and not value.isupper()
    is_sure = is_sure and not (is_class and ("[" in value or "secret" in name.lower()))
    return could_be_secret(level, value, is_sure=is_sure and any(map(str.isalnum, value)))
