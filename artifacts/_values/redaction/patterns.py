"""Secrets that are known by their shape. Every pattern takes linear time."""

import re
from collections.abc import Iterator
from typing import NamedTuple


class Shape(NamedTuple):
    kind: str
    # Group 1 is the secret where there is one, else the whole match.
    pattern: re.Pattern[str]


def _token(prefix: str, rest: str, word: str = "A-Za-z0-9") -> str:
    """A prefix that starts a word, also right after an escaped newline or a terminal colour.

    The prefix comes first because `re` searches fastest for a pattern that starts with a literal.
    """
    gaps = (r"\\[nrt]", r"[\[;]\dm", r"[\[;]\d\dm")
    after_gap = "|".join(f"(?<={gap}{prefix})" for gap in gaps)
    return f"{prefix}(?:(?<![{word}]{prefix})|{after_gap}){rest}"


_IN_URL = r"""[^\s"'<>/]"""
SHAPES = tuple(
    Shape(kind, re.compile(pattern, re.ASCII))
    for kind, pattern in (
        ("URL password", rf"""://[^\s"'<>/:@\[]*:(?!\d+[?#,;])({_IN_URL}+)@"""),
        ("URL password", r"""://[\w.%+-]+:(?![\d/\\])((?:(?!://)[^\s"'<>@]){1,256})@"""),
        ("URL password", r"://([\w-]{20,})@"),
        ("URL signature", r"sig(?<=[?&]sig)=([\w%+/=-]{16,})"),
        ("URL signature", r"Signature(?<=[?&-]Signature)=([\w%+/=~-]{16,})"),
        ("Hugging Face token", r"hf_(?:[A-Za-z0-9]{30,}|(?=[A-Za-z]{0,28}\d)[A-Za-z0-9]{16,})"),
        ("Hugging Face token", r"api_org_[A-Za-z0-9]{30,}"),
        ("GitHub token", r"gh[pousr]_[A-Za-z0-9]{20,}"),
        ("GitHub token", r"github_pat_\w{20,}"),
        ("GitLab token", r"glpat-[\w-]{20,}"),
        ("AWS key", r"A[KS]IA[A-Z0-9]{16,}"),
        ("OpenAI or Anthropic key", _token("sk-", r"[\w-]{20,}")),
        ("W&B key", r"wandb_v1_\w{20,}"),
        ("W&B key", r"local-[0-9a-f]{40}"),
        ("W&B key", r"""wandb[ .]login[ ("']{1,3}(?:--\w{1,20} ){0,3}([0-9a-f]{40})"""),
        ("Google key", r"AIza[\w-]{35,}"),
        ("Slack token", r"xox[abeprs]-[A-Za-z0-9-]{10,}"),
        ("Slack token", r"hooks\.slack\.com/services/([\w/]{20,})"),
        ("Slack token", r"xapp-\d-[A-Za-z0-9-]{20,}"),
        ("Google key", r"ya29\.[\w-]{30,}"),
        ("Telegram token", r":(?<=\d{8}:)(AA[\w-]{30,})"),
        ("npm token", r"npm_[A-Za-z0-9]{36,}"),
        ("Groq key", r"gsk_[A-Za-z0-9]{40,}"),
        ("PyPI token", r"pypi-AgE[\w-]{40,}"),
        ("JSON web token", _token("eyJ", r"[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*", word=r"\w-")),
        ("bearer token", r"Bearer ((?=[A-Za-z._~+/-]{0,64}\d)[\w.~+/-]{12,}=*|[\w.~+/-]{24,}=*)"),
        ("netrc password", r"login[ \t]{1,8}\S{1,128}\s{1,16}password[ \t]{1,8}([^\s=:]\S*)"),
    )
)
# Nothing shorter matches a shape.
SHORTEST_SHAPE = 6

_KEY_EDGE = re.compile(r"-----(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----")
_LONGEST_KEY = 32_768
_KEY_MATERIAL = re.compile(r"[A-Za-z0-9+/]{16}")
_CODE = re.compile(r"[(){}]")
_KEY_LINES = re.compile(r"""(?:(?:[\s"',]|\\[nr]){1,40}-?[A-Za-z0-9+/=]{16,})+""")
_KEY_LINES_REVERSED = re.compile(r"""(?:[+-]?\s{1,40}[A-Za-z0-9+/=]{2,}(?=\s|\Z))+""")


def find_private_keys(text: str) -> Iterator[tuple[int, int]]:
    """Spans of PEM blocks, including one that has lost its start or its end."""
    edges = list(_KEY_EDGE.finditer(text))
    done = 0
    for edge, following in zip(edges, [*edges[1:], None], strict=False):
        if edge.start() < done:
            continue
        if edge[1] == "END":
            before = text[max(done, edge.start() - _LONGEST_KEY) : edge.start()]
            lines = _KEY_LINES_REVERSED.match(before[::-1])
            if lines and _KEY_MATERIAL.search(lines.group()):
                yield edge.start() - lines.end(), edge.end()
            done = edge.end()
        elif following and following[1] == "END" and _is_body(text[edge.end() : following.start()]):
            done = following.end()
            yield edge.start(), done
        elif lines := _KEY_LINES.match(text, edge.end()):
            done = lines.end()
            yield edge.start(), done


def _is_body(between: str) -> bool:
    """Not so for code that merely mentions both edges."""
    return len(between) < _LONGEST_KEY and not _CODE.search(between)
