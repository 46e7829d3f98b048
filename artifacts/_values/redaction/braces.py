"""Finds the strings that a dict or a JSON object nests under a secret key."""

import re

from .keys import Suspicion, holds_secret, is_about_a_secret

_LONGEST_OBJECT = 8000
_TOKEN = re.compile(
    r"""(?P<string>"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?)|(?P<comment>\#.*)"""
    r"|(?P<sign>\n[+-]?(?=[ \t]))|[\w.]+|\S"
)
_CLOSERS = {"{": "}", "[": "]", "(": ")"}


def nested_strings(text: str, start: int) -> tuple[list[tuple[int, int]], int]:
    """For the `{` at `start`: the spans of the values that are written out, and where it ends.

    Keys stay, and so does code, such as the name in `os.environ["NAME"]`.
    """
    spans = []
    # For each open bracket: what closes it, and whether it holds data rather than arguments.
    opened: list[tuple[str, bool]] = []
    key = previous = ""
    end = start
    for token in _TOKEN.finditer(text, start, start + _LONGEST_OBJECT):
        word, end = token[0], token.end()
        if token["comment"] or token["sign"]:
            continue
        in_data = not opened or opened[-1][1]
        is_value = previous == ":" or (previous in "[(," and opened[-1:] != [("}", True)])
        if word in _CLOSERS:
            opened.append((_CLOSERS[word], in_data and is_value))
        elif word == opened[-1][0]:
            opened.pop()
            if not opened:
                break
        elif word == ":":
            key = previous.strip("\"'")
        elif token["string"] and in_data and is_value and not is_about_a_secret(key):
            value = word[1:].removesuffix(word[0])
            if holds_secret(Suspicion.CERTAIN, value):
                spans.append((token.start() + 1, token.start() + 1 + len(value)))
        previous = word
    return spans, end
