"""Turns JSON from a bundle into dataclasses, or says where its shape is wrong.

Unknown keys are ignored, and a missing or null key takes the field's default.
"""

import dataclasses
from collections.abc import Callable
from functools import cache
from types import UnionType
from typing import Any, TypeVar, Union, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")
Converter = Callable[[Any], Any]


class WrongShape(ValueError):
    """The data is not what the format promises."""


def parse(kind: type[T], data: Any) -> T:
    try:
        return cast(T, _converter(cast(Any, kind))(data))
    except RecursionError:
        raise WrongShape("it is nested too deeply") from None


def _expect(value: Any, kinds: type | tuple[type, ...], wanted: str) -> Any:
    if not isinstance(value, kinds):
        found = "null" if value is None else type(value).__name__
        raise WrongShape(f"expected {wanted}, found {found}")
    return value


def _text(value: Any) -> str:
    return value if type(value) is str else str(_expect(value, (int, float), "text"))


def _number(value: Any) -> Any:
    if type(value) is not float and abs(_expect(value, int, "a number")) >> 128:
        raise WrongShape("a number is out of range")
    return value


_SCALARS: dict[Any, Converter] = {
    Any: lambda value: value,
    str: _text,
    float: _number,
    int: lambda value: _number(_expect(value, int, "a whole number")),
    bool: lambda value: bool(_expect(value, int, "true or false")),
}


@cache
def _converter(kind: Any) -> Converter:
    if kind in _SCALARS:
        return _SCALARS[kind]
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        present = _converter(arguments[0])
        return lambda value: None if value is None else present(value)
    if origin is list:
        item = _converter(arguments[0])
        return lambda value: [item(each) for each in _expect(value, list, "a list")]
    if origin is dict:
        item = _converter(arguments[1])
        return lambda value: {k: item(v) for k, v in _expect(value, dict, "an object").items()}
    return lambda value: _record(kind, _expect(value, dict, "an object"))


@cache
def _fields(kind: Any) -> list[tuple[str, Converter]]:
    # Resolved on first use, since a record may contain its own kind.
    hints = get_type_hints(kind)
    return [(field.name, _converter(hints[field.name])) for field in dataclasses.fields(kind)]


def _record(kind: Any, data: dict[str, Any]) -> Any:
    values = {}
    for name, convert in _fields(kind):
        value = data.get(name)
        if value is not None:
            try:
                values[name] = convert(value)
            except WrongShape as error:
                raise WrongShape(f"{name}: {error}") from None
    return kind(**values)
