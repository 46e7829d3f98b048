"""Finds `key = "value"`, `key: value` and `--key value` in text, and leaves code alone.

Every look around a name is bounded or moves the search on, so the time is linear.
"""

import keyword
import re
from collections.abc import Iterable, Iterator

from .braces import nested_strings
from .keys import MARKER, Suspicion, holds_secret, suspicion, suspicion_of_pair
from .names import LOOK_BACK, Name
from .spans import Found

_ASSIGNMENT = re.compile(
    r"""(?P<closed>\\?["']\]?)?
        (?: :[ ]?[A-Za-z][\w.\[\], |]{0,40}?[ ]=[ ]       # api_key: str = ...
          | [ \t]{0,40}(?P<sign>:=|=>|[=!]=|=|:(?!:))[ \t]{0,40} )""",
    re.VERBOSE,
)
_FLAG_GAP = re.compile(r"""[ \t]{1,8}(?!-)|["'],\s{0,40}(?=["'][^-])""")
_SECOND_ARGUMENT = re.compile(r"""["'],\s{0,40}""")
_PAIR_START = re.compile(
    r"""(?:(?P<listed>[(\[{,]|\A[+-]?(?=\s))\s*|(?<![\w)\]])(?<!\bin ))[(\[]b?["']\Z"""
)
_PAIR_END = re.compile(r"""["'],?\s{0,80}[)\]]""")
_NEXT_LINE = re.compile(r"\\?\r?\n[+-]?[ \t]{1,80}")
_OPENING = re.compile(
    r"""(?:(?:SecretStr)?[(\[](?:\r?\n[+-])?\s{0,80})?"""
    r"""(?P<prefix>[bBrRuUfF]{0,2})(?P<quote>"{3}|'{3}|\\?["'])"""
)
# Each also stops at the end of the line or text: the closing quote may have been cut off.
_STRING_BODY = {
    '"': re.compile(r'[^"\\\r\n]*(?:\\.[^"\\\r\n]*)*'),
    "'": re.compile(r"[^'\\\r\n]*(?:(?:\\.|'')[^'\\\r\n]*)*"),
    '\\"': re.compile(r'[^"\\\r\n]*(?:\\[^"\r\n][^"\\\r\n]*)*'),
    "\\'": re.compile(r"[^'\\\r\n]*(?:\\[^'\r\n][^'\\\r\n]*)*"),
    '"""': re.compile(r'[^"]*(?:"(?!"")[^"]*)*'),
    "'''": re.compile(r"[^']*(?:'(?!'')[^']*)*"),
}
_SEQUENCE = re.compile(r"""[(\[](?:\r?\n[+-])?\s*["']\Z""")
_NEXT_ITEM = re.compile(r"""["'],(?:\r?\n[+-])?\s{0,80}(["'])""")
_AFTER_A_STRING = re.compile(r"[\s,)\]};]|\.\w+\(|\Z")
_BARE = re.compile(r"""(?:(?:Bearer|Basic|Token|Digest) )?[^\s"'`,;&(){}\[\]\\\x1b]+""")
_REST_OF_WORD = re.compile(r"""[^\s"'`\x1b]*""")
_REST_OF_LINE = re.compile(r"[^\s#]*(?:(?:[ \t]+(?=[^\s#])|#)[^\s#]*)*")
_BLOCK_SCALAR = re.compile(r"[|>][+-]?\r?\n[+-]?([ \t]{1,80})(?=\S)")
_BLOCK_LIST = re.compile(r"\r?\n[+-]?([ \t]{0,80}- )(?=\S)")
_LINE_START = re.compile(r"[+\-\s]*(?:(?:export|ENV|set) )?")
_EARLIER_TARGETS = re.compile(r"[^A-Za-z_(\[{]*(?:[A-Za-z_][\w.]*, )+")
_OPERATION_WITH_A_STRING = re.compile(r""" (?:or|and|if|\+) [^\n"']{0,80}["']""")
_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_ATTRIBUTE = re.compile(r"[A-Za-z_]+\d?(?:\.[A-Za-z_]+\d{0,2})+:?")
_NOT_A_VALUE = re.compile(
    r"[-+*/%|<>=~!?.:@^#]+|[|>][\d+-]{1,2}|\$[A-Z_]*|%s|<.*|-?\d*\.\d+(e-?\d+)?|-?\d{1,3}"
)
_LITERALS_AND_TYPES = frozenset(
    {*map(str.lower, keyword.kwlist), "null", "nil", "yes", "no", "on", "off"}
    | {"str", "int", "bool", "bytes", "float", "dict", "list", "any", "secretstr", "tensor"}
)
_AFTER_A_FLAG_IN_PROSE = frozenset({"/", "argument", "flag", "must", "option", "requires", "to"})
_USUAL_VARIABLES = frozenset({"arg", "data", "k", "p", "pw", "s", "text", "v", "val", "value", "x"})


def find_assigned_secrets(text: str, names: Iterable[Name], *, python: bool) -> Iterator[Found]:
    """In `python` source, a bare word is taken for a variable."""
    position = nested_until = 0
    cleared_until = dict.fromkeys(Suspicion, 0)
    for key in names:
        if key.end <= position or text[key.end : key.end + 1] not in " \t=:!\"'\\":
            continue
        position = key.end
        if position < cleared_until[key.level]:
            continue
        if position >= nested_until and (brace := _opening_brace(key, text)) is not None:
            spans, nested_until = nested_strings(text, brace)
            yield from (Found(*span, quoted=True) for span in spans)
            continue
        found, is_data = _value_of(key, text, python)
        if found is None:
            continue
        if is_data and holds_secret(key.level, text[found.start : found.end]):
            yield found
            position = found.end
            if found.quoted and _SEQUENCE.search(text, key.end, found.start):
                for item in _later_items(text, position):
                    yield item
                    position = item.end
        elif found.end - found.start > LOOK_BACK:
            cleared_until[key.level] = found.end


def _opening_brace(key: Name, text: str) -> int | None:
    assignment = _ASSIGNMENT.match(text, key.end) if key.level is Suspicion.CERTAIN else None
    return assignment.end() if assignment and text.startswith("{", assignment.end()) else None


def _later_items(text: str, position: int) -> Iterator[Found]:
    """The rest of `api_keys = ["first", "second"]`."""
    while gap := _NEXT_ITEM.match(text, position):
        position = _end_of(_STRING_BODY[gap[1]], text, gap.end())
        if position > gap.end():
            yield Found(gap.end(), position, quoted=True)


def _value_of(key: Name, text: str, python: bool) -> tuple[Found | None, bool]:
    """Where the key's value lies, and whether it is data rather than code."""
    if assignment := _ASSIGNMENT.match(text, key.end):
        if assignment.group() == " = " and _EARLIER_TARGETS.fullmatch(key.before):
            return None, False  # In `user, password = ...`, the first value is not the key's.
        if _OPENING.match(text, assignment.end()):
            return _quoted(key, text, assignment.end())
        gap = _NEXT_LINE.match(text, assignment.end())
        if gap and (assignment["closed"] or gap.group().startswith("\\")):
            is_string = text.startswith(("'", '"'), gap.end())
            if is_string and not re.search(r"\b(if|elif|case|while)\b", key.before):
                return _quoted(key, text, gap.end())
        return _bare(key, text, assignment, python)
    if key.name.startswith("--"):
        if gap := _FLAG_GAP.match(text, key.end):
            if _OPENING.match(text, gap.end()) or not gap.group().isspace():
                return _quoted(key, text, gap.end())
            return _flag_value(key, text, gap.end())
    elif gap := _SECOND_ARGUMENT.match(text, key.end):
        return _second_of_pair(key, text, gap.end())
    return None, False


def _second_of_pair(key: Name, text: str, position: int) -> tuple[Found | None, bool]:
    """("api_key", "value"), as in a list of headers."""
    if (start := _PAIR_START.search(key.before)) is None:
        return None, False
    found, is_data = _quoted(key, text, position)
    if found is None or not _PAIR_END.match(text, found.end):
        return None, False
    value, is_listed = text[found.start : found.end], start["listed"] is not None
    return found, is_data and bool(suspicion_of_pair(key.name, value, is_listed=is_listed))


def _quoted(key: Name, text: str, position: int) -> tuple[Found | None, bool]:
    opening = _OPENING.match(text, position)
    if opening is None:
        return None, False
    quote, start = opening["quote"], opening.end()
    if key.level is not Suspicion.CERTAIN and opening.group().startswith("["):
        return None, False
    line = key.before + text[key.end : position]
    if line.count(quote[-1]) % 2 and _AFTER_A_STRING.match(text, start):
        return None, False  # input("Password: "): this quote closes a string.
    if len(quote) == 3 and _AFTER_A_STRING.match(text, start) and quote in line:
        return None, False
    end = _end_of(_STRING_BODY[quote], text, start)
    is_template = "f" in opening["prefix"].lower() and "{" in text[start:end]
    return Found(start, end, quoted=True), not is_template


def _flag_value(key: Name, text: str, start: int) -> tuple[Found | None, bool]:
    end = _end_of(_REST_OF_WORD, text, start)
    value = text[start:end]
    is_metavar = value.rstrip("]") == key.name.lstrip("-").replace("-", "_").upper()
    is_prose = value in _LITERALS_AND_TYPES or value in _AFTER_A_FLAG_IN_PROSE
    is_data = not (is_metavar or is_prose or value.startswith((MARKER, "{", "$(")))
    return Found(start, end, quoted=False), is_data


def _bare(
    key: Name, text: str, assignment: re.Match[str], python: bool
) -> tuple[Found | None, bool]:
    start, sign = assignment.end(), assignment["sign"]
    if sign not in ("=", ":"):
        return None, False
    block = _BLOCK_SCALAR.match(text, start)
    if block is None and key.level is Suspicion.CERTAIN and _LINE_START.fullmatch(key.before):
        block = _BLOCK_LIST.match(text, start)
    if sign == ":" and block:
        lines = re.compile(rf".*(?:\n[+-]?{block[1]}.*)*")
        return Found(block.end(), _end_of(lines, text, block.end()), quoted=False), not python
    word = _BARE.match(text, start)
    if word is None:
        return None, False
    found = Found(start, word.end(), quoted=False)
    if word.group().isidentifier() and _OPERATION_WITH_A_STRING.match(text, word.end()):
        return found, False
    if _is_code(key, assignment, word.group(), text[word.end() : word.end() + 2], python):
        return found, False
    if assignment["closed"] or not _LINE_START.fullmatch(key.before):
        return found, True
    # A line of YAML, INI or .env: punctuation, and spaces unless it is `KEY=value`, belong to it.
    whole_line = key.level is Suspicion.CERTAIN and assignment.group() != "="
    end = max(_end_of(_REST_OF_LINE if whole_line else _REST_OF_WORD, text, start), word.end())
    is_docstring_prose = python and " " in text[word.end() : end]
    return Found(start, end, quoted=False), not is_docstring_prose


def is_literal(word: str) -> bool:
    """A keyword, a type, a small number or mere punctuation."""
    return word.lower().rstrip(":.") in _LITERALS_AND_TYPES or bool(_NOT_A_VALUE.fullmatch(word))


def _is_code(key: Name, assignment: re.Match[str], word: str, after: str, python: bool) -> bool:
    if is_literal(word):
        return True
    if word.isdigit():
        return key.level is not Suspicion.CERTAIN
    is_variable = _VARIABLE.fullmatch(word.removesuffix(":"))
    if _ATTRIBUTE.fullmatch(word) or (after.startswith(("(", "[")) and _is_callable(word)):
        return True
    if not is_variable:
        return False
    digits = sum(map(str.isdigit, word))
    in_call = after.startswith((",", ")"))
    if assignment["sign"] == ":" and not assignment["closed"]:
        # An annotation, or else YAML.
        return not digits and word[0].isupper() and (python or in_call or after == " =")
    if assignment.group() == "=" and not in_call:
        return python and not digits and not _in_string_or_comment(key.before)
    if python and (assignment["closed"] or not _in_string_or_comment(key.before)):
        return digits < 3
    if digits > 1:
        return False
    return "_" in word or word in _USUAL_VARIABLES or bool(suspicion(word))


def _is_callable(word: str) -> bool:
    return all(part.isidentifier() for part in word.lstrip("-*~").split("."))


def _in_string_or_comment(before: str) -> bool:
    return "#" in before or bool(before.count('"') % 2 or before.count("'") % 2)


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start
