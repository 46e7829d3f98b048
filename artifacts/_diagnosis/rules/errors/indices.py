"""An index or class label beyond the table that it points into."""

from typing import NamedTuple

from ...._records.findings import Finding
from ... import wording
from ...case import Case
from ...provenance.data import size_changes
from ...provenance.tape import Call, Json, Value, sources
from ...wording import code
from ..rule import Rule

_ABOUT_INDICES = (
    r"(?i)index out of range in self|(index|target)[^\n]*out of (bounds|range)"
    r"|class values must be|idx < num_embeddings"
)


_KEEP_VALUES = ("view", "reshape", "flatten", "contiguous", "to", "long", "squeeze", "unsqueeze")


class Table(NamedTuple):
    indices: Value
    size: int
    lowest: int
    # Words that a setting for this size might have in its name.
    about: str
    weight: Value | None = None
    ignored: int | None = None


def find(facts: Case) -> list[Finding]:
    call = facts.failing_call
    if not facts.says(_ABOUT_INDICES):
        return []
    table = _table(facts, call) if call else _table_without_rerun(facts)
    if table is None:
        return []
    offenders = [
        each
        for each in table.indices.extremes
        if each["value"] != table.ignored and not table.lowest <= each["value"] < table.size
    ]
    if not offenders:
        return []
    worst = max(offenders, key=lambda each: abs(each["value"]))
    is_target = table.ignored is not None
    names = facts.settings_equal_to(table.size, table.about)
    inputs = [each for each in sources([table.indices]) if each.role == "input"]
    maker = _origin(table.indices).made_by
    evidence = [
        _occurrence(table.indices, worst),
        f"The limit of {table.size} matches {wording.codes(names)}." if names else None,
        f"`ignore_index` is {table.ignored}, so {worst['value']} counts as a class."
        if is_target
        else None,
        *(str(change) for change in size_changes(facts)[:1] if change.dimension),
        f"The indices come from {code(maker.name)} {facts.place(maker)}." if maker else None,
        _defined(facts, table, call),
        *(facts.made_where(each, call.site if call else None) for each in inputs[:1]),
    ]
    return [
        Finding(
            id="target-out-of-range" if is_target else "index-out-of-range",
            severity="cause",
            module=facts.failing_module,
            summary=_summary(facts, call, table, worst["value"]),
            evidence=list(filter(None, evidence)),
            hint=_hint(table, worst["value"], inputs),
        )
    ]


def _origin(indices: Value) -> Value:
    """The same indices before they were merely reshaped or moved."""
    while indices.made_by is not None and indices.made_by.name in _KEEP_VALUES:
        indices = indices.made_by.inputs[0]
    return indices


def _table(facts: Case, call: Call) -> Table | None:
    whole = [each for each in call.inputs if each.extremes]
    others = [each for each in call.inputs if not each.extremes]
    if not whole:
        return None
    if call.is_loss and others and others[0].shape:
        ignored = call.argument("ignore_index")
        classes = others[0].shape[min(1, len(others[0].shape) - 1)]
        skip = int(ignored.numbers[0]) if ignored and ignored.numbers else -100
        return Table(whole[0], classes, 0, "class label tag vocab out", None, skip)
    if "embedding" in call.name and others:
        weight = others[0]
        return Table(whole[0], weight.shape[0], 0, _about_embedding(weight.name), weight)
    if call.name == "one_hot" and call.numbers:
        return Table(whole[0], int(call.numbers[0]), 0, "class label")
    stated = facts.says(r"with size (\d+)")
    rows = call.inputs[0].shape[0] if call.inputs[0].shape else 0
    size = int(stated[1]) if stated else rows
    table = call.inputs[0] if call.inputs[0].is_weight else None
    lowest = -size if call.name in ("index", "assign") else 0
    candidates = [each for each in whole if each is not call.inputs[0]] or whole
    fitting = (each for each in candidates if not lowest <= each.extremes[-1]["value"] < size)
    about = (table.name or "") if table else ""
    return Table(next(fitting, candidates[0]), size, lowest, about, table)


def _about_embedding(name: str | None) -> str:
    """Leaves out "embedding", which every setting of a model's embeddings has."""
    own = (name or "").rpartition(".")[0].rpartition(".")[2].replace("embeddings", "")
    return f"{own} position len" if "pos" in own or own == "wpe" else f"{own} vocab"


def _table_without_rerun(facts: Case) -> Table | None:
    given = [
        each for each in facts.failure.get("module_inputs", []) if "int" in each.get("dtype", "")
    ]
    name = f"{facts.failing_module}.weight" if facts.failing_module else "weight"
    weights = [each for each in facts.parameters if each["name"] == name]
    if not given or not weights or "Embedding" not in facts.failure["module_type"]:
        return None
    first = given[0]
    extremes = [{"value": first[end]} for end in ("min", "max") if first[end] is not None]
    indices = Value(first["dtype"], first["device"], "input", False, extremes=extremes)
    return Table(indices, weights[0]["shape"][0], 0, _about_embedding(name))


def _summary(facts: Case, call: Call | None, table: Table, value: int) -> str:
    valid = f"(0 to {table.size - 1})"
    if table.ignored is not None and call is not None:
        return (
            f"The target holds the label {value}, but {code(call.name)} got scores for only "
            f"{wording.count(table.size, 'class')} {valid}."
        )
    who = facts.culprit_name(call)
    if call is None or "embedding" in call.name:
        return f"{who} got the index {value} and has only {table.size} rows {valid}."
    into = f" into {code(table.weight.name)}" if table.weight else ""
    where = f" {facts.place(call)}"
    return f"{code(call.name)}{where} got the index {value}{into}, of {table.size} entries {valid}."


def _occurrence(indices: Value, worst: Json) -> str | None:
    if "count" not in worst:
        return None
    times = "once" if worst["count"] == 1 else f"{worst['count']} times"
    return (
        f"{worst['value']} occurs {times} in {_origin(indices).label}, first at "
        f"{wording.shape(worst['at'])}; its values run from "
        f"{wording.span(indices.min, indices.max)}."
    )


def _defined(facts: Case, table: Table, call: Call | None) -> str | None:
    if table.weight is not None:
        return facts.made_where(table.weight, None)
    scores = call.inputs[0] if call and call.is_loss else None
    heads = [each for each in sources([scores] if scores else []) if each.role == "parameter"]
    head = next((each for each in heads if each.shape[:1] == [table.size]), None)
    return facts.made_where(head, None) if head else None


def _hint(table: Table, value: int, inputs: list[Value]) -> str:
    if value == table.size:
        if not inputs:
            return "Shorten the input, or make the table larger."
        return (
            f"It is exactly one past the end. If the ids start at 1, subtract 1; otherwise make "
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


RULE = Rule(("index-out-of-range", "target-out-of-range"), "errors", find)
