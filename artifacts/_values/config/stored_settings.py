"""Reads settings from storage, for when the user's own code must not run: it may draw or block."""

import re
import sys
from collections import deque
from typing import Any

from .. import peek

_TRUSTED_PACKAGES = sys.stdlib_module_names | {
    *("jsonargparse", "ml_collections", "numpy", "omegaconf", "peft", "pydantic", "torch"),
    "transformers",
}
# What a conversion to plain data may call.
_HOOKS = (
    *("__class__", "__fspath__", "__getattr__", "__getattribute__", "__getitem__", "__int__"),
    *("__float__", "__iter__", "__len__", "items", "keys", "to_dict"),
)
# Resolving such a call would run a function that the user registered.
CUSTOM_RESOLVER = re.compile(r"\$\{\s*(?!oc\.|hydra:|now:)[\w.-]+\s*:")
_INTERPOLATION = re.compile(r"(?<!\\)\$\{")


def has_own_code(cls: type, *methods: str) -> bool:
    return any(
        name in peek.class_namespace(base)
        for base in peek.lineage(cls)
        if peek.class_module(base).partition(".")[0] not in _TRUSTED_PACKAGES
        for name in methods or _HOOKS
    )


def stored_entries(value: Any) -> dict[Any, Any] | list[Any] | None:
    """What a subclass of a built-in container holds."""
    if peek.is_a(value, dict):
        return dict(dict.items(value))
    container: Any = next((cls for cls in (list, tuple, deque) if peek.is_a(value, cls)), None)
    return None if container is None else list(container.__iter__(value))


def with_calls_as_text(config: Any, written: Any, calls: re.Pattern[str]) -> Any:
    """A copy of an OmegaConf container in which the values that make these calls stay as written.

    `written` is its unresolved data.
    """

    def escaped(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: escaped(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(escaped, value))
        is_call = isinstance(value, str) and calls.search(value)
        return _INTERPOLATION.sub(r"\\${", value) if is_call else value

    omegaconf = sys.modules["omegaconf"].OmegaConf
    copy = omegaconf.create(escaped(written), flags={"allow_objects": True})
    omegaconf.copy_cache(config, copy)
    return copy
