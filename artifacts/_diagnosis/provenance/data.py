"""Compares the failing batch with the healthy ones before it."""

from typing import NamedTuple

from .. import wording
from ..case import Case
from .non_finite import largest
from .tape import Json


class Change(NamedTuple):
    """A dimension of an input whose size no earlier batch had. Dimension None is the rank."""

    name: str
    dimension: int | None
    size: int
    low: int
    high: int
    batches: int
    shape: list[int]
    usual_shape: list[int]

    def __str__(self) -> str:
        usual = wording.span(self.low, self.high)
        before = "the one before" if self.batches == 1 else f"the {self.batches} before"
        if self.dimension == 0:
            return f"This batch has {wording.count(self.size, 'row')} and {before} had {usual}."
        now = f"{wording.code(self.name)} has shape {wording.shape(self.shape)} in this batch"
        if self.dimension is None or self.low == self.high:
            return f"{now}; {before} had {wording.shape(self.usual_shape)}."
        return f"{now}: {self.size} along dimension {self.dimension}, where {before} had {usual}."


def _earlier(facts: Case, name: str) -> list[Json]:
    rows = facts.steps.get("recent", [])
    return [each for row in rows for each in row["inputs"] if each["name"] == name]


def _current(facts: Case) -> list[Json]:
    return list((facts.steps.get("last_pass") or {}).get("inputs", []))


def size_changes(facts: Case) -> list[Change]:
    """Each changed size once, though several inputs share it."""
    changes: dict[tuple[int | None, int], Change] = {}
    for now in _current(facts):
        name, shape = now["name"], now["shape"]
        earlier = [each["shape"] for each in _earlier(facts, name) if each["shape"] is not None]
        if shape is None or not earlier:
            continue
        alike = [each for each in earlier if len(each) == len(shape)]
        columns: list[tuple[int | None, int, list[int]]] = [
            (axis, size, [each[axis] for each in alike]) for axis, size in enumerate(shape) if alike
        ]
        for axis, size, sizes in columns or [(None, len(shape), [len(each) for each in earlier])]:
            if not min(sizes) <= size <= max(sizes):
                usual = (alike or earlier)[-1]
                change = Change(name, axis, size, min(sizes), max(sizes), len(sizes), shape, usual)
                changes.setdefault((axis, size), change)
    return list(changes.values())


def dtype_change(facts: Case) -> str | None:
    for now in _current(facts):
        earlier = [each["dtype"] for each in _earlier(facts, now["name"])]
        if earlier and now["dtype"] not in earlier:
            return (
                f"{wording.code(now['name'])} was {earlier[-1]} in the "
                f"{wording.count(len(earlier), 'batch')} before and is {now['dtype']} in this one."
            )
    return None


def short_last_batch(facts: Case, rows: int | None = None) -> str | None:
    """The loader whose arithmetic leaves a last batch of just this batch's size."""
    sizes = {rows} | {each["shape"][0] for each in _current(facts)[:1] if each["shape"]}
    for loader in facts.clues.get("loaders") or []:
        left = loader["samples"] % loader["batch_size"]
        if left and left in sizes and not loader["drop_last"]:
            return (
                f"The DataLoader has {loader['samples']} samples in batches of "
                f"{loader['batch_size']} with `drop_last=False`, so its last batch has {left}."
            )
    return None


def input_jump(facts: Case, step: int) -> str | None:
    """An input of the bad step that is far larger than in the step before."""
    passes = [facts.steps.get(key) for key in ("bad_pass", "last_pass")]
    now = next((each for each in passes if each and each["step"] == step), None)
    before = facts.steps.get("before_bad_pass" if now is passes[0] else "pass_before")
    if now is None or before is None:
        return None
    usual = {each["name"]: largest(each) for each in before["inputs"]}
    for each in now["inputs"]:
        if "float" in each["dtype"] and largest(each) > 20 * usual.get(each["name"], 0) > 0:
            return (
                f"The input {wording.code(each['name'])} reaches {wording.number(largest(each))} "
                f"in this batch, against {wording.number(usual[each['name']])} in the one before."
            )
    return None
