"""A re-run as rules read it: calls and the values between them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from .. import wording

Json = dict[str, Any]
Record = TypeVar("Record", "Value", "Call")


@dataclass(eq=False)
class Value:
    dtype: str
    device: str
    role: str
    requires_grad: bool
    shape: list[int] = field(default_factory=list)
    name: str | None = None
    variable: str | None = None
    graph: str | None = None
    min: float | None = None
    max: float | None = None
    # Where its first NaN or Inf is, if it has one.
    first: list[int] | None = None
    extremes: list[Json] = field(default_factory=list)
    made_by: Call | None = None

    @property
    def is_weight(self) -> bool:
        return self.role in ("parameter", "buffer", "attribute")

    @property
    def label(self) -> str:
        """What the user would call it."""
        if self.name and self.variable and self.name not in self.variable:
            return f"{wording.code(self.variable)} (passed as {wording.code(self.name)})"
        if self.variable or self.name:
            return wording.code(self.variable or self.name)
        if self.made_by is not None:
            return f"the result of {wording.code(self.made_by.name)}"
        return "the tensor passed in"


@dataclass
class Argument:
    name: str | None
    text: str
    values: list[Value]
    numbers: list[float]


@dataclass(eq=False)
class Call:
    index: int
    name: str
    module: str | None
    module_type: str | None
    site: Json | None
    library_site: Json | None
    grad_enabled: bool
    autocast: list[str]
    given: list[Argument] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)

    @property
    def inputs(self) -> list[Value]:
        return [value for argument in self.given for value in argument.values]

    @property
    def numbers(self) -> list[float]:
        return [number for argument in self.given for number in argument.numbers]

    @property
    def is_loss(self) -> bool:
        return any(word in self.name for word in ("loss", "entropy", "kl_div"))

    def argument(self, name: str) -> Argument | None:
        return next((each for each in self.given if each.name == name), None)


class Trace:
    def __init__(self, data: Json) -> None:
        self.data = data
        self.step: int = data["step"]
        self.values = {each["index"]: _build(Value, each) for each in data["values"]}
        self.calls = {each["index"]: _build(Call, each) for each in data["calls"]}
        for each in data["values"]:
            self.values[each["index"]].made_by = self.calls.get(each.get("maker"))
        for each in data["calls"]:
            call = self.calls[each["index"]]
            call.given = self.arguments(each["arguments"])
            call.results = [self.values[index] for index in each["outputs"]]
        self.failing_call = self.calls.get(data["failing_call"])
        self.failing_module: Json | None = data["failing_module"]

    def arguments(self, entries: list[Json]) -> list[Argument]:
        return [
            Argument(
                each["name"],
                each["text"],
                [self.values[index] for index in each.get("values", ())],
                each.get("numbers", []),
            )
            for each in entries
        ]

    @property
    def operands(self) -> list[Value]:
        """The tensors that the failing call got; if a module's own check failed, the module's."""
        if self.failing_call is not None:
            return self.failing_call.inputs
        given = self.arguments(self.failing_module["arguments"]) if self.failing_module else []
        return [value for argument in given for value in argument.values]


def _build(kind: type[Record], data: Json) -> Record:
    return kind(**{each.name: data[each.name] for each in fields(kind) if each.name in data})


def history(values: list[Value]) -> Iterator[Call]:
    """The calls that led to these values, nearest first."""
    found = list(dict.fromkeys(value.made_by for value in values if value.made_by is not None))
    for call in found:
        yield call
        makers = (value.made_by for value in call.inputs)
        found += [each for each in dict.fromkeys(makers) if each is not None and each not in found]


def sources(values: list[Value]) -> list[Value]:
    """The values from outside the step that these were computed from, nearest first."""
    used = [*values, *(value for call in history(values) for value in call.inputs)]
    return [value for value in dict.fromkeys(used) if value.role != "result"]
