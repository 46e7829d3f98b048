"""Turns any config into plain data: dicts, lists, strings, numbers, booleans and None.

Equal settings give equal data in every process: no addresses, no set order, no shortened reprs.
"""

import argparse
import dataclasses
import datetime
import enum
import functools
import hashlib
import inspect
import logging
import numbers
import os
import re
import sys
import types
from collections import UserList, deque
from collections.abc import Iterable, Mapping, Set
from pathlib import PurePath
from typing import Any

from ...errors import ConfigError
from .. import peek
from ..array_bytes import array_chunks, element_count, has_array_bytes
from ..redaction.redactor import MARKER, is_secret_key
from ..text import dtype_name, without_addresses
from .stored_settings import CUSTOM_RESOLVER, has_own_code, stored_entries, with_calls_as_text

MAX_DEPTH = 100
MAX_VALUES = 1_000_000
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
# An object that holds more than this (a dataset, a trainer) counts by its type alone.
_MAX_OBJECT_VALUES = 10_000
_MAX_OBJECT_DEPTH = 8
_MAX_LISTED_ELEMENTS = 64
_MAX_LISTED_BYTES = 256
_ELEMENTS_PER_VALUE = 1_000
_SEQUENCES = (list, tuple, deque, UserList)
_TYPE_KEY = "_type_"
_TO_DICT_LIBRARIES = ("ml_collections", "peft", "transformers")
_ENVIRONMENT_LOOKUP = re.compile(r"\$\{\s*(?:oc\.)?env:\s*['\"]?(\w+)")


class _TooLarge(Exception):
    pass


def to_plain(config: Any, *, passive: bool = False) -> Any:
    """Raises ConfigError only past MAX_DEPTH or MAX_VALUES, never for an odd object.

    If `passive`, none of the user's methods is called: their objects count by what they store.
    """
    try:
        return _Converter(passive).convert(config, 0)
    except (_TooLarge, RecursionError):
        raise ConfigError(
            f"the config has over {MAX_VALUES:,} values or over {MAX_DEPTH} levels"
        ) from None


def qualified_name(thing: Any) -> str:
    name = getattr(thing, "__qualname__", None) or thing.__name__
    module = getattr(thing, "__module__", None)
    if not isinstance(module, str):
        return str(name)
    # Private homes move between releases: pathlib.Path lives in pathlib._local on Python 3.13.
    public = module.partition("._")[0]
    if getattr(sys.modules.get(public), "__dict__", {}).get(name) is thing:
        module = public
    return f"{'__main__' if module == '__mp_main__' else module}.{name}"


class _Converter:
    def __init__(self, passive: bool) -> None:
        self._passive = passive
        self._values_left = MAX_VALUES
        self._open: set[int] = set()
        self._object_depth = 0

    def convert(self, value: Any, depth: int) -> Any:
        self._spend(1)
        if depth > MAX_DEPTH:
            raise _TooLarge
        if value is None or type(value) in (bool, int, float, str):
            return value
        if id(value) in self._open:
            return "<cycle>"
        self._open.add(id(value))
        try:
            return self._convert_object(value, depth)
        except (_TooLarge, RecursionError):
            raise
        except (Exception, SystemExit):
            # The object's own code failed: a property, an iterator, a tensor on a broken device.
            return {_TYPE_KEY: qualified_name(type(value))}
        finally:
            self._open.discard(id(value))

    def _spend(self, values: int) -> None:
        if values > self._values_left:
            raise _TooLarge
        self._values_left -= values

    def _convert_object(self, value: Any, depth: int) -> Any:
        if self._passive and has_own_code(type(value)):
            return self._stored(value, depth)
        if _comes_from(value, "omegaconf") and isinstance(value, Iterable):
            return self.convert(_resolved(value, self._passive), depth)
        if has_array_bytes(value):
            self._spend(element_count(value) // _ELEMENTS_PER_VALUE)
            return self.convert(_array_form(value), depth)
        if (settings := _settings(value, is_root=depth == 0)) is not None:
            return self._mapping(settings, depth)
        if isinstance(value, _SEQUENCES):
            return [self.convert(item, depth + 1) for item in value]
        if isinstance(value, Set):
            return sorted((self.convert(item, depth + 1) for item in value), key=_set_order)
        if (scalar := _scalar(value)) is not None:
            return scalar
        return self._described(value, depth)

    def _stored(self, value: Any, depth: int) -> Any:
        if peek.class_attribute(type(value), "get_secret_value"):
            return MARKER
        if (entries := stored_entries(value)) is not None:
            return self.convert(entries, depth)
        attributes = _public(peek.attributes(value))
        if depth == 0 or peek.class_attribute(type(value), "__dataclass_fields__"):
            return self._mapping(attributes, depth)
        return self._with_type(value, attributes, depth)

    def _mapping(self, settings: Mapping[Any, Any], depth: int) -> dict[Any, Any]:
        plain: dict[Any, Any] = {}
        for key, item in list(settings.items()):
            name = self.convert(key, depth + 1)
            if isinstance(name, dict | list):
                name = ascii(name)
            while name in plain:
                name = f"{name}'"
            plain[name] = self.convert(item, depth + 1)
        return plain

    def _described(self, value: Any, depth: int) -> Any:
        """An object that is no container: its type and, where they are few, its attributes."""
        attributes = _attributes(value)
        has_repr = any("__repr__" in vars(cls) for cls in type(value).__mro__[:-1])
        may_call_it = not (self._passive and has_own_code(type(value), "__repr__"))
        if not attributes and has_repr and may_call_it and self._object_depth < _MAX_OBJECT_DEPTH:
            return without_addresses(repr(value))
        return self._with_type(value, attributes, depth)

    def _with_type(self, value: Any, attributes: dict[str, Any], depth: int) -> Any:
        described = {_TYPE_KEY: qualified_name(type(value))}
        if self._object_depth >= _MAX_OBJECT_DEPTH:
            return described
        before = self._values_left
        allowed = self._values_left = min(before, _MAX_OBJECT_VALUES)
        self._object_depth += 1
        try:
            return described | self._mapping(attributes, depth)
        except _TooLarge:
            return described
        finally:
            self._object_depth -= 1
            self._values_left = before - (allowed - self._values_left)


def _set_order(item: Any) -> tuple[int, Any]:
    is_ordered_number = isinstance(item, int | float) and item == item
    return (0, item) if is_ordered_number else (1, ascii(item))


def _comes_from(value: Any, *libraries: str) -> bool:
    return any(str(cls.__module__).partition(".")[0] in libraries for cls in type(value).__mro__)


def _settings(value: Any, *, is_root: bool) -> Mapping[Any, Any] | None:
    """The names and values of anything that is a container of settings."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, type | types.ModuleType):
        is_holder = isinstance(value, types.ModuleType) or _is_bare_class(value)
        return (_declared_settings(value) or None) if is_root and is_holder else None
    if isinstance(value, argparse.Namespace | types.SimpleNamespace):
        return vars(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    if hasattr(type(value), "to_dict") and (is_root or _comes_from(value, *_TO_DICT_LIBRARIES)):
        return {key: item for key, item in value.to_dict().items() if key != "transformers_version"}
    if dataclasses.is_dataclass(value) or hasattr(type(value), "__attrs_attrs__"):
        fields = getattr(type(value), "__attrs_attrs__", None) or dataclasses.fields(value)
        names = (field.name for field in fields)
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    if any(cls.__name__ == "BaseModel" for cls in type(value).__mro__) and _comes_from(
        value, "pydantic"
    ):
        return dict(value)
    is_single = _scalar(value) is not None or callable(value)
    if is_root and not is_single and not isinstance(value, (*_SEQUENCES, Set)):
        return _declared_settings(type(value)) | _attributes(value) or None
    return None


def _is_bare_class(cls: Any) -> bool:
    return cls.__init__ is object.__init__ and cls.__new__ is object.__new__


def _declared_settings(holder: Any) -> dict[str, Any]:
    """The data in `class Config: lr = 0.1`, or in a module of constants."""
    owners = reversed(holder.__mro__) if isinstance(holder, type) else [holder]
    return {
        name: item
        for owner in owners
        for name, item in vars(owner).items()
        if not name.startswith("_")
        and not (
            inspect.isroutine(item) or inspect.ismodule(item) or inspect.isdatadescriptor(item)
        )
    }


def _attributes(value: Any) -> dict[str, Any]:
    if isinstance(value, functools.partial):
        return {"function": value.func, "args": value.args, "keywords": value.keywords}
    found = dict(getattr(value, "__dict__", {}))
    for cls in type(value).__mro__:
        slots = vars(cls).get("__slots__", ())
        names = [slots] if isinstance(slots, str) else slots
        found |= {n: getattr(value, n) for n in names if n[:2] != "__" and hasattr(value, n)}
    if peek.is_module(value):
        public = {k: v for k, v in found.items() if not k.startswith("_") and k != "training"}
        return public | dict(value.named_children())
    return _public(found)


def _public(attributes: dict[str, Any]) -> dict[str, Any]:
    """Those without a leading underscore, if there are any."""
    return {k: v for k, v in attributes.items() if not k.startswith("_")} or attributes


def _scalar(value: Any) -> Any:
    """The plain form of a single value, or None if it is not one."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, numbers.Integral):
        return int(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, enum.Enum):
        return f"{type(value).__qualname__}.{value.name}"
    if isinstance(value, bytes | bytearray):
        if len(value) > _MAX_LISTED_BYTES:
            return f"bytes(sha256={hashlib.sha256(value).hexdigest()})"
        return repr(bytes(value))
    if isinstance(value, os.PathLike):
        return value.as_posix() if isinstance(value, PurePath) else os.fsdecode(value)
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, type | types.ModuleType) or inspect.isroutine(value):
        return qualified_name(value)
    if hasattr(type(value), "get_secret_value"):
        return MARKER
    if isinstance(value, logging.Logger):
        # Its attributes lead to every other logger in the process.
        return f"logging.getLogger({value.name!r})"
    if isinstance(value, re.Pattern):
        return f"re.compile({value.pattern!r}, {value.flags})"
    is_torch_name = type(value).__module__ == "torch" and not hasattr(value, "__dict__")
    if is_torch_name or _comes_from(value, "decimal", "fractions", "ipaddress", "uuid"):
        return without_addresses(str(value))
    return None


def _array_form(array: Any) -> Any:
    if hasattr(array, "detach"):
        # A sharded tensor is read where it lies: gathering it would wait for the other ranks.
        array = (array.to_local() if hasattr(array, "to_local") else array).detach()
    if element_count(array) <= _MAX_LISTED_ELEMENTS or str(array.dtype) == "object":
        listed = array.tolist()
        # NumPy's long double has no Python counterpart, and lists as itself.
        return str(listed) if has_array_bytes(listed) else listed
    kind = dtype_name(array.dtype)
    digest = hashlib.sha256()
    for chunk in array_chunks(array):
        digest.update(chunk)
    return f"array(shape={list(array.shape)}, dtype={kind}, sha256={digest.hexdigest()})"


def _resolved(config: Any, passive: bool) -> Any:
    """An OmegaConf container's values. What is missing, broken or secret stays as written."""
    omegaconf = sys.modules["omegaconf"].OmegaConf
    written = omegaconf.to_container(config, resolve=False)
    # A part of a config may refer to any other.
    if passive and CUSTOM_RESOLVER.search(str(omegaconf.to_container(config._get_root()))):
        config = with_calls_as_text(config, written, CUSTOM_RESOLVER)
    names = [name for name in _ENVIRONMENT_LOOKUP.findall(str(written)) if is_secret_key(name)]
    secrets = [os.environ[name] for name in names if os.environ.get(name)]

    def resolve(node: Any, raw: Any) -> Any:
        for key in list(raw) if isinstance(raw, dict) else range(len(raw)):
            if isinstance(raw[key], dict | list):
                resolve(node[key], raw[key])
            elif isinstance(raw[key], str) and "${" in raw[key]:
                try:
                    value = node[key]
                except Exception:
                    continue
                if omegaconf.is_config(value):
                    raw[key] = resolve(value, omegaconf.to_container(value, resolve=False))
                elif not any(secret in str(value) for secret in secrets):
                    raw[key] = value
        return raw

    return resolve(config, written) if isinstance(written, dict | list) else written
