"""An index or class label beyond the table that it points into."""

from dataclasses import replace
from typing import NamedTuple

from ...._records.findings import Finding
from ...._records.origins import Trail
from ...._records.tape import CallRecord, Extreme, TensorRecord
from ...._values.text import code, span
from ...case import Case
from ...provenance.data import size_changes
from ...provenance.sizes import passed_as, trail_of_cell, trail_of_size
from ...provenance.source import made_where
from ...provenance.tape import origin_of_values, sources
from ...provenance.trails import traced
from ...raised import error_says
from ...tape_index import argument_named, is_loss, is_weight, numbers, sizes
from ...trail_wording import size_told
from ...wording import count, culprit, describe_size_change, describe_source, label, placed, shape
from ..rule import Rule

_ABOUT_INDICES = (
    r"(?i)index out of range in self|(index|target)[^\n]*out of (bounds|range)"
    r"|class values must be|idx < num_embeddings"
)


class Table(NamedTuple):
    indices: TensorRecord
    size: int
    lowest: int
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
        return Table(whole[0], classes, 0, None, skip)
    if "embedding" in call.name and other:
        return Table(whole[0], sizes(other)[0], 0, other)
    if call.name == "one_hot" and numbers(call):
        return Table(whole[0], int(numbers(call)[0]), 0)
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
    return Table(next(beyond, candidates[0]), size, lowest, weight)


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
    return Table(TensorRecord(role="input", extremes=extremes), rows, 0)


def _out_of_range(case: Case, call: CallRecord | None, table: Table, worst: Extreme) -> Finding:
    is_target = table.ignored is not None
    origin = origin_of_values(case.tape, table.indices)
    maker = origin.call if origin.kind == "op" else None
    inputs = sources(case.tape, [table.indices], "input")
    made = made_where(case, inputs[0], call.site if call else None) if inputs else None
    weight = _weight_behind(case, call, table)
    limit = _trail_of_limit(case, call, table, weight)
    cell = trail_of_cell(case, origin.tensor, worst.value) if origin.tensor else None
    finding = Finding(
        id="target-out-of-range" if is_target else "index-out-of-range",
        severity="cause",
        module=case.failing_module,
        summary=_summary(case, call, table, worst.value),
        evidence=[
            _occurrence(label(case.tape, origin.tensor), table.indices, worst),
            *size_told(case, f"the {worst.value}", cell),
            *size_told(case, f"the limit of {table.size}", limit),
            f"`ignore_index` is {table.ignored}, so {worst.value} is not ignored."
            if is_target
            else "",
            *(
                describe_size_change(change)
                for change in size_changes(case)[:1]
                if change.dimension
            ),
            f"The indices come from {placed(case, maker)}." if maker else "",
            describe_source(case, made_where(case, weight)) if weight and not limit else "",
            describe_source(case, made) if cell is None else "",
        ],
        hint=_hint(table, worst, is_from_data=bool(inputs)),
    )
    length = None if is_target else passed_as(case, "max_new_tokens", "max_length")
    if length and (generated := _generated_too_far(case, finding, table, length)):
        return traced(case, generated, length)
    # A marker is put in by mistake; other numbers may be right, and the table too small.
    is_marker = worst.value < 0 or (
        is_target and worst.value > table.size and _is_alone(table, worst)
    )
    return traced(case, finding, cell if is_marker else limit or cell)


def _generated_too_far(case: Case, finding: Finding, table: Table, length: Trail) -> Finding | None:
    """Each new token has the next position, so the first that fails is the table's size."""
    prompt = next((sizes[-1] for sizes in case.origins.received.values() if len(sizes) == 2), None)
    if prompt is None or length.number is None or table.indices.max != table.size:
        return None
    is_added = passed_as(case, "max_new_tokens") is not None
    total = prompt + length.number if is_added else length.number
    if not prompt <= table.size < total:
        return None
    asked = f"the prompt's {prompt} tokens and `max_new_tokens={length.number}` make {total}"
    return replace(
        finding,
        summary=f"Generation runs past the {table.size} positions of {culprit(case, None)}: "
        f"{asked if is_added else f'`max_length` is {total}'}.",
        evidence=[line for line in finding.evidence if line.startswith("The limit")],
        hint=f"Generate at most {table.size - prompt} new tokens, shorten the prompt, or use a "
        "model with more positions.",
    )


def _weight_behind(case: Case, call: CallRecord | None, table: Table) -> TensorRecord | None:
    """The table itself, or the weight of the layer that makes a loss's scores."""
    if table.weight is not None or call is None or not is_loss(call):
        return table.weight
    layers = sources(case.tape, case.tape.inputs(call)[:1], "parameter")
    return next((layer for layer in layers[:1] if sizes(layer)[:1] == [table.size]), None)


def _trail_of_limit(
    case: Case, call: CallRecord | None, table: Table, weight: TensorRecord | None
) -> Trail | None:
    if weight is not None and table.size in sizes(weight):
        return trail_of_size(case, weight, sizes(weight).index(table.size))
    is_one_hot = call is not None and call.name == "one_hot"
    found = (
        passed_as(case, "num_classes", 1)
        if is_one_hot
        else case.origins.layer.get("num_embeddings")
    )
    return found if found is not None and found.number == table.size else None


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
    spread = f"; its values run from {span(indices.min, indices.max)}"
    is_varied = indices.min != indices.max
    return (
        f"{worst.value} occurs {times} in {name}, first at {shape(worst.at)}{spread * is_varied}."
    )


def _is_alone(table: Table, worst: Extreme) -> bool:
    """Whether it is known to be the only value that is out of range."""
    ends = table.indices.extremes or []
    seen = {end.value for end in ends} | {end.runner_up for end in ends if end.runner_up}
    others = seen - {worst.value, table.ignored}
    return bool(worst.count) and all(table.lowest <= other < table.size for other in others)


def _hint(table: Table, worst: Extreme, *, is_from_data: bool) -> str:
    value, lowest = worst.value, table.indices.min
    room = f"Make room for at least {value + 1} entries, or keep the indices below {table.size}."
    if value >= table.size and not is_from_data:
        return "Shorten the input, or make the table larger."
    if value == table.size:
        if lowest is not None and lowest < 1:
            return f"It is one past the end, and there is a {int(lowest)} too. {room}"
        if table.ignored is None:
            return (
                f"It is exactly one past the end. If an entry was added, as a padding token is, "
                f"make room for {value + 1}; only if all ids start at 1, subtract 1."
            )
        return (
            "It is exactly one past the end. If the labels start at 1, subtract 1; otherwise make "
            f"room for {value + 1}."
        )
    if table.ignored is not None and _is_alone(table, worst):
        return (
            f"If {value} marks padding or no label, pass `ignore_index={value}`; otherwise give "
            "the model an output for every class."
        )
    if table.ignored is not None:
        return (
            f"It is not the only one out of range. Map the labels onto 0 to {table.size - 1}, or "
            "give the model an output for every class."
        )
    if value < 0:
        return "Map negative ids, such as a marker for missing or padding, to a real row first."
    return room


RULE = Rule(ids=("index-out-of-range", "target-out-of-range"), group="errors", find=find)
