"""Compares a config with the one in a bundle, which redaction and JSON have both changed."""

from collections.abc import Iterator
from typing import Any

from .._scene.config import shareable_settings
from .._values.config.canonical import canonicalize_config, plain_settings
from .._values.config.yaml_form import EXPONENT_NUMBER
from .._values.redaction.keys import could_be
from .._values.redaction.redactor import MARKER, Redactor

_ABSENT = object()


def changed_settings(recorded: Any, plain: Any) -> Iterator[tuple[str, str, str]]:
    """Each differing setting: its dotted key, what was recorded, and what it is now."""
    redactor = Redactor()
    expected = canonicalize_config(shareable_settings(plain_settings(recorded), redactor))
    actual = canonicalize_config(shareable_settings(plain, redactor))
    # A key that held a secret was renamed, so only its presence can be compared.
    hidden_keys = [key for key in expected if MARKER in key and key not in actual]
    for key in sorted(expected.keys() | actual.keys()):
        before, now = expected.get(key, _ABSENT), actual.get(key, _ABSENT)
        is_renamed = before is _ABSENT and any(could_be(hidden, key) for hidden in hidden_keys)
        if key not in hidden_keys and not is_renamed and not _is_same(before, now):
            yield key, _shown(before), _shown(now)


def _is_same(before: Any, now: Any) -> bool:
    if before is _ABSENT or now is _ABSENT:
        return False
    if isinstance(before, str) and isinstance(now, float) and EXPONENT_NUMBER.match(before):
        # The run read `1e-3` with PyYAML, which leaves it as text.
        return float(before.replace("_", "")) == now
    if type(before) is type(now) and (before == now or (before != before and now != now)):
        return True
    # The run's own patterns and secret variables may not be known here, nor ours there.
    return any(
        isinstance(hidden, str) and MARKER in hidden and could_be(hidden, str(other))
        for hidden, other in ((before, now), (now, before))
    )


def _shown(value: Any) -> str:
    return "no such setting" if value is _ABSENT else repr(value)
