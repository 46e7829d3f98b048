"""Compares the failing batch with the healthy ones before it, and names a bad sample."""

from typing import NamedTuple

from ..._records.clues import FailedSample, Loader
from ..._records.steps import PassInput, StepInput
from ..case import Case
from .non_finite import magnitude
from .origin import Origin

_JUMP_FACTOR = 20


class SizeChange(NamedTuple):
    """A dimension of an input whose size no earlier batch had. Dimension None is the rank."""

    name: str
    dimension: int | None
    size: int
    low: int
    high: int
    batches: int
    shape: list[int]
    usual_shape: list[int]


class DtypeChange(NamedTuple):
    name: str
    dtype: str
    usual_dtype: str
    batches: int


class InputJump(NamedTuple):
    name: str
    magnitude: float
    usual_magnitude: float


def size_changes(case: Case) -> list[SizeChange]:
    """Each changed size once, though several inputs share it."""
    changes: dict[tuple[int | None, int], SizeChange] = {}
    for now in _current(case):
        shape = now.shape
        earlier = [before.shape for before in _earlier(case, now.name) if before.shape is not None]
        if shape is None or not earlier:
            continue
        alike = [other for other in earlier if len(other) == len(shape)]
        usual = (alike or earlier)[-1]
        columns: list[tuple[int | None, int, list[int]]] = [
            (axis, size, [other[axis] for other in alike])
            for axis, size in enumerate(shape if alike else [])
        ]
        for axis, size, seen in columns or [(None, len(shape), list(map(len, earlier)))]:
            low, high = min(seen), max(seen)
            if not low <= size <= high:
                change = SizeChange(now.name, axis, size, low, high, len(seen), shape, usual)
                changes.setdefault((axis, size), change)
    return list(changes.values())


def dtype_change(case: Case) -> DtypeChange | None:
    for now in _current(case):
        earlier = [before.dtype for before in _earlier(case, now.name)]
        if earlier and now.dtype not in earlier:
            return DtypeChange(now.name, now.dtype, earlier[-1], len(earlier))
    return None


def new_inputs(case: Case) -> list[str]:
    """The names of the inputs that no earlier batch had."""
    known = {before.name for step in case.steps.recent for before in step.inputs}
    return [now.name for now in _current(case) if known and now.name not in known]


def input_jump(case: Case, step: int) -> InputJump | None:
    """An input of this step that is far larger than in the step before."""
    steps = case.steps
    is_bad_pass = steps.bad_pass is not None and steps.bad_pass.step == step
    now = steps.bad_pass if is_bad_pass else steps.last_pass
    before = steps.before_bad_pass if is_bad_pass else steps.pass_before
    if now is None or before is None or now.step != step:
        return None
    usual = {given.name: magnitude(given) for given in before.inputs}
    for given in now.inputs:
        if (
            "float" in given.dtype
            and magnitude(given) > _JUMP_FACTOR * usual.get(given.name, 0) > 0
        ):
            return InputJump(given.name, magnitude(given), usual[given.name])
    return None


def loader_of_short_batch(case: Case, rows: int | None = None) -> Loader | None:
    """The loader whose arithmetic leaves a last batch of `rows`, or of this batch's size."""
    sizes = {rows} | {now.shape[0] for now in _current(case)[:1] if now.shape}
    for loader in case.clues.loaders:
        left = loader.samples % loader.batch_size
        if left and left in sizes and not loader.drop_last:
            return loader
    return None


def bad_sample(failed: FailedSample) -> Origin:
    """The sample that could not be loaded, or that does not fit the rest of its batch."""
    odd = failed.odd_sample if failed.collating else None
    return Origin("sample", name=failed.dataset, sample=(odd or failed).index)


def _current(case: Case) -> list[PassInput]:
    return case.steps.last_pass.inputs if case.steps.last_pass else []


def _earlier(case: Case, name: str) -> list[StepInput]:
    return [before for step in case.steps.recent for before in step.inputs if before.name == name]
