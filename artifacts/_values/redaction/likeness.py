"""Judges a value that is only near a secret name, where the name alone must not settle it."""

import re

from .keys import MARKER, Suspicion, holds_secret, is_usual_name

_STAND_IN = re.compile(
    r"(?:bearer|basic|token|digest|bot|apikey|)(?:[ :]|%s|\{\w*\})*"
    r"|none|null|true|false|yes|no|empty|dummy|unknown"
    r"|missing|hidden|masked|redacted|unused|n/a|todo|x{3,}"
    r"|(?:un|not[-_ ]?)?(?:set|needed|used|given|found|provided|configured|required)"
    r"|(?:[a-z]+[-_ ])?your[-_ ][a-z_ -]{1,40}",
    re.IGNORECASE,
)
_KEY_FILE = re.compile(
    r"(?:[A-Za-z]:)?[\w~./\\ -]{0,200}"
    r"(?:\.(?:json|ya?ml|toml|ini|cfg|txt|pem|key|p12|pfx|crt|env|netrc)|\bid_[a-z]{3,5}|id_ed25519)"
    r"|(?:~|\.\.?|/(?:etc|home|mnt|opt|root|run|tmp|var))/[\w./-]{1,200}"
)
_PATH_OR_URL = re.compile(r"\w+://[^@?]*|/[a-z_.-]+(?:/[a-z\d_.-]*)+")
_VARIABLE = re.compile(r"[A-Z][A-Z\d]*(?:_[A-Z]+)+")
_RUN = re.compile(r"[A-Za-z0-9]{6,}")
_MIXED = re.compile(r"\d[A-Za-z]+\d|[A-Za-z](?:\d{4}|123)|[A-Z]{2}\d{3}|\A[A-Za-z]\d[a-z]{3}")
_DIGIT_INSIDE = re.compile(r"\d[A-Za-z]{2}")
_SYLLABLES = re.compile(r"[A-Za-z](?=[a-z]{0,2}[aeiou])[a-z]{3,}")
_NUMBER = re.compile(r"[-+\d.,:_eE%]+[A-Za-z/]{0,5}")
_CASE_CHANGE = re.compile(r"[a-z][A-Z]")


def is_harmless(value: str) -> bool:
    """What stands under a secret name and is no secret: a stand-in, a key's file or variable."""
    if len(value) > 256:
        return False
    is_file = _KEY_FILE.fullmatch(value) and ("/" in value or not looks_made_up(value))
    is_variable = _VARIABLE.fullmatch(value) and is_usual_name(value)
    return bool(is_file or is_variable or _STAND_IN.fullmatch(value))


def looks_made_up(value: str) -> bool:
    """Whether it is unlike a word, a name or a number: "x8Fq2LmZ", but not "resnet50"."""
    if " " in value.strip() or (len(value) < 16 and _NUMBER.fullmatch(value)):
        return False
    return any(_MIXED.search(run) or _is_jumbled(run) for run in _RUN.findall(value))


def _is_jumbled(run: str) -> bool:
    """Not so "Sam3TrackerModel", which is mostly words."""
    is_uneven = _DIGIT_INSIDE.search(run) or len(_CASE_CHANGE.findall(run)) > max(len(run) / 6, 2)
    return bool(is_uneven) and len(_SYLLABLES.sub("", run)) > 0.6 * len(run)


def is_place(value: str) -> bool:
    """A path, or an address without a login or a query."""
    return len(value) <= 256 and bool(_PATH_OR_URL.fullmatch(value))


def names_something(value: str) -> bool:
    """A place, a variable or another secret's name."""
    return is_place(value) or is_usual_name(value) or bool(_VARIABLE.fullmatch(value[:256]))


def could_be_secret(level: Suspicion, value: str, *, is_sure: bool) -> bool:
    """`is_sure` says that both the name and its tie to the value leave no doubt."""
    if not holds_secret(level, value) or is_harmless(value) or value.startswith(MARKER):
        return False
    return is_sure or (looks_made_up(value) and not names_something(value))
