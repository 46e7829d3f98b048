"""Cuts text short without leaving a part of a secret in it."""

from ..text import shorten
from .redactor import MARKER, Redactor

MAX_TEXT = 200
# Text is redacted this far past the cut, so that a secret that straddles the cut is seen whole.
REDACTION_MARGIN = 8192


def clip(text: str, redactor: Redactor, limit: int = MAX_TEXT) -> str:
    """Redact, then cut to `limit` characters, at a cost that does not grow with the text."""
    window = str.__getitem__(text, slice(limit + REDACTION_MARGIN))
    clean = redactor.text(window)
    if len(window) < str.__len__(text):
        # The window's own end may cut a secret, and redaction may have moved that end into view.
        clean = clean[: max(len(clean) - REDACTION_MARGIN // 2, len(MARKER))] + "…"
    return shorten(clean, limit)


def redact_keeping_ends(text: str, redactor: Redactor, limit: int) -> str:
    """Redact a text that is too long, and keep both its ends: the failure is at the far one."""
    if len(text) > limit:
        text = redactor.text(text)
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]} [... {len(text) - 2 * half:,} characters left out ...] {text[-half:]}"
