"""What records are declared with. Cheap to import, unlike the converter."""

from collections.abc import Callable
from dataclasses import field
from typing import ClassVar, TypeVar

T = TypeVar("T")

SPARSE = "sparse"


class SectionRecord:
    """The whole of one data/NAME.json."""

    section: ClassVar[str]


def sparse(default: T) -> T:
    """A field whose key is left out of the JSON while it has its default."""
    return field(default=default, metadata={SPARSE: True})


def sparse_factory(default_factory: Callable[[], T]) -> T:
    return field(default_factory=default_factory, metadata={SPARSE: True})
