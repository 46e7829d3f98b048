"""Finds what makes a URL a credential: a webhook's path, or a signature in its query."""

import re
from collections.abc import Iterator

from .keys import Suspicion, holds_secret, suspicion, words_of
from .likeness import looks_made_up
from .spans import Found

# `requests` names only the path in its errors.
_URL = re.compile(
    r""":(?://| (?<=url: )(?=/))(?P<path>[^\s"'`<>?#\\]+)(?P<query>[?#][^\s"'`<>\\]*)?"""
)
# Whoever has such an address can post to it.
_HOOK = re.compile(
    r"(?:\b|web)hook(?:s|b2)?\b|/with/key\b|api\.telegram\.org|hc-ping\.com|ntfy\.sh|api\.day\.app"
    r"|ftqq\.com",
    re.IGNORECASE,
)
_SLACK = re.compile(r"/services(?=/T[A-Z\d]+/B)")
_SEGMENT = re.compile(r"/(?:bot)?([\w:@~%+=-]{6,})")
_PARAMETER = re.compile(r"[?&#;]([\w.-]{1,60})=([^&#;,)\]}]{8,})")
_SIGNING = frozenset(
    {"code", "hmac", "jwt", "rlkey", "resourcekey", "sas", "session", "sig", "sign", "signature"}
)


def find_in_urls(text: str) -> Iterator[Found]:
    for url in _URL.finditer(text):
        path = url.span("path")
        if hook := _SLACK.search(text, *path) or _HOOK.search(text, *path):
            for segment in _SEGMENT.finditer(text, hook.end(), url.end("path")):
                is_slacks = hook.re is _SLACK and segment.end() == url.end("path")
                if is_slacks or _is_token(segment[1]):
                    yield Found(*segment.span(1), quoted=False)
        for parameter in _PARAMETER.finditer(text, url.end("path"), url.end()):
            name, value = parameter.groups()
            is_signing = suspicion(name) or not _SIGNING.isdisjoint(words_of(name)[-1:])
            if is_signing and holds_secret(Suspicion.CERTAIN, value) and _is_token(value):
                yield Found(*parameter.span(2), quoted=False)


def _is_token(part: str) -> bool:
    is_long = re.search(r"[A-Za-z][A-Za-z0-9]{19}", part) and not part.islower()
    return bool(looks_made_up(part) or is_long)
