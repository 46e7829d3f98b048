"""Finds the literals of Python files that can become the value of a secret name."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ..keys import (
    Suspicion,
    ends_in_secret,
    holds_secret,
    is_usual_name,
    looks_random,
    suspicion,
    words_of,
)
from ..likeness import could_be_secret, is_place, looks_made_up
from ..names import Name, login_calls, suspicious_names
from ..spans import Found
from .flow import Share, Trail, origins
from .module import Module
from .naming import Named, item, string_of
from .project import Project

# Real code takes under one step for each hundred characters.
_STEPS_PER_CHARACTER = 0.5
_QUOTED_WORD = re.compile(r"""["'](?:[A-Z][a-z]+ )?([^\s"']{8,})(?=["'])""")
_MODEL_OR_FILE = re.compile(r"\.[a-z][a-z\d]{1,10}\Z|/.*[-_.]|_.*_.*_")
_LOGIN_IN_PARTS = re.compile(r"""://[^\s/]{0,80}:(?:\{|["'] ?\+)""")
# What follows a name in code, and seldom in prose.
_USE = re.compile(
    r"""["'(]|[ \t]*(?:[=:,)\]{]|[!+]=|(?:or|in|not in) )|\.(?:append|add|extend)| [{"']"""
)
_GLUE = re.compile(r"""[\s/]|\A[-_.:]|[-_.:="']\Z""")
_FIELDS = re.compile(r"\{[^{}]*\}|%(?:\(\w+\))?[sdr]")
_ESCAPED = re.compile(r"""\\([\\'"])""")


class Literal(NamedTuple):
    module: Module
    spans: list[Found]
    # As the running program has it; empty for a word that is only a part of the secret.
    value: str


class _Claim(NamedTuple):
    level: Suspicion
    is_sure: bool
    # The name's own words.
    words: frozenset[str] = frozenset()


def is_worth_parsing(text: str, names: Sequence[Name]) -> bool:
    """A doubtful name, such as `token`, counts only beside a string that looks the part."""
    level = Suspicion.UNLESS_WORD if _LOGIN_IN_PARTS.search(text) else Suspicion.NONE
    for name in names:
        if _USE.match(text, name.end) and not name.before.lstrip().startswith("#"):
            if is_telling(name):
                return True
            level = max(level, name.level)
    looks_the_part = looks_random if level is Suspicion.IF_RANDOM else looks_made_up
    words = _QUOTED_WORD.findall(text) if level else []
    return any(looks_the_part(word) and not _MODEL_OR_FILE.search(word) for word in words)


def is_telling(name: Name) -> bool:
    """Whether its secret need not look made up, as in `getenv("TOKEN", "some-words")`."""
    if name.level is Suspicion.UNLESS_WORD:
        return (
            name.name.lower().endswith(("auth", "webhook", "url"))
            or name.before.endswith(('("', "('"))
            or name.name[0] == "-"
        )
    return name.level is Suspicion.CERTAIN


def secret_literals(project: Project, module: Module) -> Iterator[Literal]:
    """Those that the module's secret names lead to, in any file of the project."""
    seen: set[tuple[Trail, _Claim]] = set()
    steps_left = 10_000 + _STEPS_PER_CHARACTER * len(module.text)
    suspects = [claimed for named in module.suspects for claimed in _claims(named)]
    # Should the steps run out, the surest names have had their turn.
    for named, claim in sorted(suspects, key=lambda suspect: suspect[1][:2], reverse=True):
        if named.is_lookup and isinstance(named.value, ast.Constant):
            yield from _default(module, named, claim)
        pending = [Trail(module, named.value)]
        while pending:
            trail = pending.pop()
            if (trail, claim) in seen:
                continue
            seen.add((trail, claim))
            literals = _literals_of(trail.node) if not trail.keys else []
            if found := literals and _judged(trail, literals, claim):
                yield found
            if steps_left > 0 and not (found and isinstance(trail.node, ast.BinOp)):
                earlier = list(origins(project, trail))
                steps_left -= len(earlier)
                pending += earlier


def values_in_project(sources: Mapping[str, str]) -> Iterator[str]:
    project = Project(sources)
    for path, text in sources.items():
        if is_worth_parsing(text, [*suspicious_names(text), *login_calls(text)]) and (
            module := project.module(path)
        ):
            yield from (literal.value for literal in secret_literals(project, module))


def _claims(named: Named) -> Iterator[tuple[Named, _Claim]]:
    level = suspicion(named.name)
    words = words_of(named.name)
    yield named, _Claim(level, named.is_sure and ends_in_secret(named.name), frozenset(words))
    if words[-1] == "auth" and isinstance(named.value, ast.expr):
        password = named._replace(value=item(named.value, 1))
        yield password, _Claim(Suspicion.CERTAIN, named.is_sure)


def _default(module: Module, named: Named, claim: _Claim) -> Iterator[Literal]:
    """A default right beside its name is as good as assigned to it."""
    assert isinstance(named.value, ast.Constant)
    if string_of(named.value):
        spans = [Found(*span, quoted=True) for span in module.written_out(named.value)]
        value = _value(module, spans)
        if holds_secret(claim.level, value) and not is_usual_name(value):
            yield Literal(module, spans, value)


def _literals_of(node: ast.AST) -> list[ast.Constant | ast.JoinedStr]:
    """The literal itself, or all those of `"a" + "b"`."""
    if isinstance(node, ast.JoinedStr | ast.Constant):
        return [node]
    parts: list[ast.Constant | ast.JoinedStr] = []
    while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add) and len(parts) < 100:
        if not (isinstance(node.right, ast.Constant) and string_of(node.right)):
            return []
        parts.append(node.right)
        node = node.left
    return [node, *reversed(parts)] if isinstance(node, ast.Constant) and string_of(node) else []


def _judged(
    trail: Trail, literals: list[ast.Constant | ast.JoinedStr], claim: _Claim
) -> Literal | None:
    module, first = trail.module, literals[0]
    if isinstance(first, ast.Constant) and string_of(first) is None:
        is_pin = type(first.value) is int and 1000 <= first.value < 10**100
        if not (is_pin and claim.is_sure and trail.share is Share.WHOLE):
            return None
    places = (span for literal in literals for span in module.written_out(literal))
    spans = [Found(start, end, quoted=True) for start, end in places if end > start]
    has_fields = isinstance(first, ast.JoinedStr) and any(
        isinstance(part, ast.FormattedValue) for part in first.values
    )
    if trail.share is Share.WHOLE and not has_fields:
        value = _value(module, spans)
        is_sure = claim.is_sure and not _is_a_name(value, module, claim)
        is_sure = is_sure or ("webhook" in claim.words and looks_made_up(value))
        is_secret = could_be_secret(claim.level, value, is_sure=is_sure)
        return Literal(module, spans, value) if is_secret else None
    is_sure = claim.is_sure and trail.share is not Share.INPUT
    spans = [s for s in spans if _is_secret_part(_value(module, [s]), claim.level, is_sure)]
    value = _value(module, spans[:1])
    if not looks_made_up(value):
        spans, value = [span._replace(quoted=False) for span in spans], ""
    return Literal(module, spans, value) if spans else None


def _is_a_name(value: str, module: Module, claim: _Claim) -> bool:
    """As in `api_key = parser.get("openai", "key")`, or `hub_key = "warmup_steps"`."""
    if is_place(value) or (
        value.replace("_", "").isalpha() and set(words_of(value)) <= claim.words
    ):
        return True
    is_lookup_key = "key" in claim.words and claim.words.isdisjoint({"api", "secret", "private"})
    return "_" in value and (is_lookup_key or (module.tree, value) in module.bound)


def _is_secret_part(part: str, level: Suspicion, is_sure: bool) -> bool:
    """Not the glue: "Bearer ", ":" or "{}_key"."""
    part = _FIELDS.sub("", part).removeprefix("Bearer ").removeprefix("Basic ")
    is_word = len(part) >= 4 and not (_GLUE.search(part) or suspicion(part))
    return could_be_secret(level, part, is_sure=is_sure and is_word)


def _value(module: Module, spans: list[Found]) -> str:
    return _ESCAPED.sub(r"\1", "".join(module.text[start:end] for start, end, _ in spans))
