"""An index or class label beyond the table that it points into."""

from typing import NamedTuple

from ...._records.findings import Finding
from ...._records.tape import CallRecord, Extreme, TensorRecord
from ...case import Case
from ...provenance.data import size_changes
from ...provenance.origin import Origin
from ...provenance.settings import settings_equal_to
from ...provenance.source import made_where
from ...provenance.tape import origin_of_values, sources
from ...raised import error_says
from ...tape_index import argument_named, is_loss, is_weight, numbers, sizes
from ...wording import (
    code,
    count,
    culprit,
    describe_size_change,
    describe_source,
    label,
    placed,
    setting_names,
    shape,
    span,
)
from ..rule import Rule

_ABOUT_INDICES = (
    r"(?i)index out of range in self|(index|target)[^\n]*out of (bounds|range)"
    r"|class values must be|idx < num_embeddings"
)


class Table(NamedTuple):
    indices: TensorRecord
    size: int
    lowest: int
    # Words that a setting for this size might have in its name.
    about: str
    weight: TensorRecord | None = None
    # Only a loss has one: its `ignore_index`.
    ignored: int | None = None


def find(case: Case) -> list[Finding]:
    if not error_says(case, _ABOUT_INDICES):
        return []
    call = case.tape.failing_call
    table = _table(case, call) if call else _table_without_tape(case)
    if table is None:
        return []
    offenders = [
        extreme
        for extreme in table.indices.extremes or ()
        if extreme.value != table.ignored and not table.lowest <= extreme.value < table.size
    ]
    if not offenders:
        return []
    return [
        _out_of_range(case, call, table, max(offenders, key=lambda extreme: abs(extreme.value)))
    ]


def _table(case: Case, call: CallRecord) -> Table | None:
    inputs = case.tape.inputs(call)
    whole = [tensor for tensor in inputs if tensor.extremes]
    other = next((tensor for tensor in inputs if not tensor.extremes), None)
    if not whole:
        return None
    if is_loss(call) and other and other.shape:
        ignored = argument_named(call, "ignore_index")
        classes = other.shape[min(1, len(other.shape) - 1)]
        skip = int(ignored.numbers[0]) if ignored and ignored.numbers else -100
        return Table(whole[0], classes, 0, "class label tag vocab out", None, skip)
    if "embedding" in call.name and other:
        return Table(whole[0], sizes(other)[0], 0, _about_embedding(other.name), other)
    if call.name == "one_hot" and numbers(call):
        return Table(whole[0], int(numbers(call)[0]), 0, "class label")
    indexed = inputs[0]
    stated = error_says(case, r"with size (\d+)")
    size = int(stated[1]) if stated else indexed.shape[0] if indexed.shape else 0
    weight = indexed if is_weight(indexed) else None
    lowest = -size if call.name in ("index", "assign") else 0
    candidates = [tensor for tensor in whole if tensor is not indexed] or whole
    beyond = (
        tensor
        for tensor in candidates
        if tensor.extremes and not lowest <= tensor.extremes[-1].value < size
    )
    about = (weight.name or "") if weight else ""
    return Table(next(beyond, candidates[0]), size, lowest, about, weight)


def _table_without_tape(case: Case) -> Table | None:
    """From what an embedding layer in the traceback was given."""
    if case.failure is None or "Embedding" not in (case.failure.module_type or ""):
        return None
    given = next((value for value in case.module_inputs if "int" in (value.dtype or "")), None)
    name = f"{case.failing_module}.weight" if case.failing_module else "weight"
    weight = next((parameter for parameter in case.parameters if parameter.name == name), None)
    rows = weight.shape[0] if weight and weight.shape else None
    if given is None or rows is None:
        return None
    extremes = [Extreme(int(end)) for end in (given.min, given.max) if end is not None]
    return Table(TensorRecord(role="input", extremes=extremes), rows, 0, _about_embedding(name))


def _about_embedding(name: str | None) -> str:
    """Leaves out "embedding", which every setting of a model's embeddings has."""
    own = (name or "").rpartition(".")[0].rpartition(".")[2].replace("embeddings", "")
    return f"{own} position len" if "pos" in own or own == "wpe" else f"{own} vocab"


def _out_of_range(case: Case, call: CallRecord | None, table: Table, worst: Extreme) -> Finding:
    is_target = table.ignored is not None
    origin = origin_of_values(case.tape, table.indices)
    maker = origin.call if origin.kind == "op" else None
    settings = settings_equal_to(case, table.size, table.about)
    inputs = sources(case.tape, [table.indices], "input")
    made = made_where(case, inputs[0], call.site if call else None) if inputs else None
    return Finding(
        id="target-out-of-range" if is_target else "index-out-of-range",
        severity="cause",
        module=case.failing_module,
        summary=_summary(case, call, table, worst.value),
        evidence=[
            _occurrence(label(case.tape, origin.tensor), table.indices, worst),
            f"The limit of {table.size} matches {setting_names(settings)}." if settings else "",
            f"`ignore_index` is {table.ignored}, so {worst.value} counts as a class."
            if is_target
            else "",
            *(
                describe_size_change(change)
                for change in size_changes(case)[:1]
                if change.dimension
            ),
            f"The indices come from {placed(case, maker)}." if maker else "",
            describe_source(case, _origin_of_size(case, call, table)),
            describe_source(case, made),
        ],
        hint=_hint(table, worst.value, is_from_data=bool(inputs)),
    )


def _origin_of_size(case: Case, call: CallRecord | None, table: Table) -> Origin | None:
    """The line that builds the table, or the layer that makes a loss's scores."""
    weight = table.weight
    if weight is None and call is not None and is_loss(call):
        layers = sources(case.tape, case.tape.inputs(call)[:1], "parameter")
        weight = next((layer for layer in layers if sizes(layer)[:1] == [table.size]), None)
    return made_where(case, weight) if weight else None


def _summary(case: Case, call: CallRecord | None, table: Table, value: int) -> str:
    valid = f"(0 to {table.size - 1})"
    if table.ignored is not None and call is not None:
        return (
            f"The target holds the label {value}, but {code(call.name)} got scores for only "
            f"{count(table.size, 'class')} {valid}."
        )
    if call is None or "embedding" in call.name:
        return (
            f"{culprit(case, call)} got the index {value} and has only {table.size} rows {valid}."
        )
    into = f" into {code(table.weight.name)}" if table.weight else ""
    return f"{placed(case, call)} got the index {value}{into}, of {table.size} entries {valid}."


def _occurrence(name: str, indices: TensorRecord, worst: Extreme) -> str:
    if not worst.count:  # Only a tape counts them.
        return ""
    times = "once" if worst.count == 1 else f"{worst.count} times"
    return (
        f"{worst.value} occurs {times} in {name}, first at {shape(worst.at)}; its values run from "
        f"{span(indices.min, indices.max)}."
    )


def _hint(table: Table, value: int, *, is_from_data: bool) -> str:
    if value == table.size:
        if not is_from_data:
            return "Shorten the input, or make the table larger."
        return (
            "It is exactly one past the end. If the ids start at 1, subtract 1; otherwise make "
            f"room for {value + 1}."
        )
    if table.ignored is not None:
        return (
            f"If {value} marks padding or no label, pass `ignore_index={value}`; otherwise give "
            "the model an output for every class."
        )
    if value < 0:
        return "Map negative ids, such as a marker for missing or padding, to a real row first."
    return f"Make room for at least {value + 1} entries, or keep the indices below {table.size}."


RULE = Rule(ids=("index-out-of-range", "target-out-of-range"), group="errors", find=find)
