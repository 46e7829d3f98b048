"""Records to plain data, and a stranger's plain data back to records.

Reading ignores unknown keys and takes any text for a Literal, so that a newer bundle opens.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, Literal, TypeVar, get_args, get_origin, get_type_hints

import cattrs
from cattrs.cols import list_structure_factory, mapping_structure_factory
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn

from .fields import SPARSE, KeepsGivenKeys

T = TypeVar("T")
_Hook = Callable[[Any, Any], Any]


class WrongShape(ValueError):
    """The data is not what the format promises."""


def to_plain(record: object) -> Any:
    return _converter.unstructure(record)


def from_plain(kind: type[T], data: object) -> T:
    try:
        return _converter.structure(data, kind)
    except cattrs.BaseValidationError as group:
        first, *_ = cattrs.transform_error(group, "", lambda error, _kind: _reason(error))
        reason, _, place = first.rpartition(" @ ")
        raise WrongShape(f"{place.lstrip('.')}: {reason}") from None
    except RecursionError as error:
        raise WrongShape(_reason(error)) from None


def _reason(error: BaseException) -> str:
    if isinstance(error, KeyError):
        return "it is missing"
    return "it is nested too deeply" if isinstance(error, RecursionError) else str(error)


def _expect(value: Any, kinds: type | tuple[type, ...], wanted: str) -> Any:
    """cattrs would coerce: any value to text, and text to a list of its letters."""
    if not isinstance(value, kinds):
        found = "null" if value is None else type(value).__name__
        raise WrongShape(f"expected {wanted}, found {found}")
    return value


def _text(value: Any, _kind: Any) -> str:
    return value if type(value) is str else str(_expect(value, (int, float), "text"))


def _number(value: Any, _kind: Any) -> Any:
    if type(value) is not float and abs(_expect(value, int, "a number")) >> 128:
        raise WrongShape("a number is out of range")
    return value


def _whole_number(value: Any, kind: Any) -> Any:
    return _number(_expect(value, int, "a whole number"), kind)


def _truth(value: Any, _kind: Any) -> bool:
    return bool(_expect(value, int, "true or false"))


def _list_reader(kind: Any) -> _Hook:
    read = list_structure_factory(kind, _converter)
    return lambda value, _kind: read(_expect(value, list, "a list"), kind)


def _dict_reader(kind: Any) -> _Hook:
    read = mapping_structure_factory(kind, _converter)
    return lambda value, _kind: read(_expect(value, dict, "an object"), kind)


# cattrs forgets every hook whenever it has generated one for a new kind of list or dict.
@cache
def _record_reader(kind: Any) -> _Hook:
    """A null takes the field's default, unless the field can hold None."""
    read = make_dict_structure_fn(kind, _converter)
    hints = get_type_hints(kind).items()
    nullable = {name for name, hint in hints if hint is Any or type(None) in get_args(hint)}

    def read_record(value: Any, _kind: Any) -> Any:
        given = _expect(value, dict, "an object").items()
        return read({key: item for key, item in given if item is not None or key in nullable}, kind)

    return read_record


@cache
def _record_writer(kind: Any) -> Callable[[Any], Any]:
    when_set = cattrs.override(omit_if_default=True)
    overrides: dict[str, Any] = {f.name: when_set for f in fields(kind) if SPARSE in f.metadata}
    write = make_dict_unstructure_fn(kind, _converter, **overrides)
    # cattrs would put the sparse keys last.
    names = [f.name for f in fields(kind)]

    def write_record(record: Any) -> Any:
        plain = write(record)
        if isinstance(record, KeepsGivenKeys):
            plain.update({name: getattr(record, name) for name in record.given - plain.keys()})
        return {name: plain[name] for name in names if name in plain}

    return write_record


def _is_a(origin: object) -> Callable[[Any], bool]:
    return lambda kind: get_origin(kind) is origin


_converter = cattrs.Converter()
_converter.register_structure_hook(str, _text)
_converter.register_structure_hook(float, _number)
_converter.register_structure_hook(int, _whole_number)
_converter.register_structure_hook(bool, _truth)
_converter.register_structure_hook_func(_is_a(Literal), _text)
_converter.register_structure_hook_factory(_is_a(list), _list_reader)
_converter.register_structure_hook_factory(_is_a(dict), _dict_reader)
_converter.register_structure_hook_factory(is_dataclass, _record_reader)
_converter.register_unstructure_hook_factory(is_dataclass, _record_writer)
