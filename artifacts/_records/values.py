"""Summaries of local variables and inputs."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from .fields import KeepsGivenKeys, sparse, sparse_factory


@dataclass(kw_only=True)
class ValueSummary(KeepsGivenKeys):
    name: str = ""
    type: str = ""
    # An array has all of these, with None for what could not be read. A symbolic size is text.
    shape: list[Any] | None = sparse(None)
    dtype: str | None = sparse(None)
    device: str | None = sparse(None)
    min: float | None = sparse(None)
    max: float | None = sparse(None)
    nan: int | None = sparse(None)
    inf: int | None = sparse(None)
    grad_fn: str | None = sparse(None)
    requires_grad: bool = sparse(False)
    # Why an array's values were not read, or not all.
    note: str | None = sparse(None)
    text: str = ""
    # A number or a truth value, unless redaction put text in its place.
    value: Any = sparse(None)
    length: int | None = sparse(None)
    # The first few entries of a container or object.
    items: list[ValueSummary] = sparse_factory(list)
