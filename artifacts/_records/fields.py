"""What records are declared with. Cheap to import, unlike the converter."""

from collections.abc import Callable
from dataclasses import field
from typing import Any, ClassVar, TypeVar

T = TypeVar("T")

SPARSE = "sparse"


class SectionRecord:
    """The whole of one data/NAME.json."""

    section: ClassVar[str]


class KeepsGivenKeys:
    """A record whose sparse fields are written whenever they were passed by keyword.

    It tells a null from an absent key. `dataclasses.replace` passes every field.
    """

    given: frozenset[str]

    def __new__(cls, *_args: object, **given: object) -> Any:
        record = super().__new__(cls)
        record.given = frozenset(given)
        return record


def sparse(default: T) -> T:
    """A field whose key is left out of the JSON while it has its default."""
    return field(default=default, metadata={SPARSE: True})


def sparse_factory(default_factory: Callable[[], T]) -> T:
    return field(default_factory=default_factory, metadata={SPARSE: True})
