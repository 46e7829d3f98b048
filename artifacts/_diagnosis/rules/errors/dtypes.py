"""A tensor of the wrong dtype or on the wrong device, traced to where it became so."""

from collections import Counter
from collections.abc import Callable

from ...._records.findings import Finding
from ... import wording
from ...case import Case
from ...provenance.data import dtype_change
from ...provenance.tape import Call, Value
from ...wording import code
from ..rule import Rule

_ABOUT_DEVICES = (
    r"(?i)same device|on (the )?expected device|on (cuda|cpu|meta|mps)\b|\.cuda\.\w+Tensor"
)
_ABOUT_DTYPES = (
    r"(?i)\bdtypes?\b|scalar type|input type|not implemented for '|can't be cast"
    r"|must be long|only applicable to index tensor|expected floating point type"
)
_WANTS_WHOLE = r"(?i)expected[^.]*\b(long|int64)|must be long|index tensor|'(Float|Double)'"
_CASTS = {"float32": ".float()", "float64": ".double()", "int64": ".long()", "bool": ".bool()"}


def find(facts: Case) -> list[Finding]:
    if not facts.raised_by_torch and not (facts.trace and facts.trace.failing_module):
        return []
    if facts.is_own_check:
        return []
    operands = facts.trace.operands if facts.trace else _module_inputs(facts)
    if facts.says(_ABOUT_DEVICES) and len({each.device for each in operands}) > 1:
        return [_device(facts, operands)]
    if facts.says(_ABOUT_DTYPES) and operands:
        return [_dtype(facts, operands)]
    return []


def _module_inputs(facts: Case) -> list[Value]:
    """Without a re-run: what the failing module was given, and its own weights."""
    prefix = f"{facts.failing_module}." if facts.failing_module else ""
    given = [(each, "input") for each in facts.failure.get("module_inputs", []) if "dtype" in each]
    weights = [(each, "parameter") for each in facts.parameters if each["name"].startswith(prefix)]
    return [
        Value(each["dtype"], each["device"], role, False, each["shape"], each["name"])
        for each, role in (*given, *(weights[:1] if given else ()))
    ]


def _dtype(facts: Case, operands: list[Value]) -> Finding:
    call = facts.failing_call
    odd, wanted = _odd_dtype(facts, operands, call)
    who = facts.culprit_name(call)
    role = "a target" if call and call.is_loss and odd is not operands[0] else "an input"
    if wanted is None:
        summary = f"{who} got {role} of dtype {odd.dtype}, which it does not support."
    elif odd.is_weight:
        summary = f"{code(odd.name)} is {odd.dtype}, but the tensors that it meets are {wanted}."
    elif any(each.role == "parameter" and each.dtype == wanted for each in operands):
        summary = f"{who} got {role} of dtype {odd.dtype}, and its weights are {wanted}."
    else:
        summary = f"{who} got {role} of dtype {odd.dtype} where it needs {wanted}."
    cast = _CASTS.get(wanted, f".to(torch.{wanted})") if wanted else ".to(dtype)"
    numpy = " NumPy makes float64 unless told otherwise." if odd.dtype == "float64" else ""
    module, trail = _trail(facts, odd, lambda value: value.dtype, call)
    evidence = [dtype_change(facts), *trail, f"It fails on {facts.quoted(facts.failure_site)}."]
    hint = f"Convert it with {code(cast)} where it is made.{numpy}"
    return Finding(
        id="dtype-mismatch",
        severity="cause",
        module=facts.failing_module or module,
        summary=summary,
        evidence=list(filter(None, evidence)),
        hint=hint,
    )


def _odd_dtype(facts: Case, operands: list[Value], call: Call | None) -> tuple[Value, str | None]:
    """The operand that is out of place, and the dtype that it should have, if that is known."""
    data = [each for each in operands if each.role != "parameter"] or operands
    takes_indices = call is not None and not call.is_loss and "embedding" in call.name
    if takes_indices:
        return data[0], "int64"
    if facts.says(_WANTS_WHOLE) and len(data) > 1:
        return data[1] if call and call.is_loss else data[-1], "int64"
    common = Counter(each["dtype"] for each in facts.parameters).most_common(1)
    usual = common[0][0] if common else "float32"
    autocast = call.autocast if call else []
    for candidates in (data, operands):
        for each in candidates:
            if each.dtype not in (usual, *autocast, "bool"):
                return each, usual
    others = [each.dtype for each in operands if each.dtype != data[0].dtype]
    return data[0], others[0] if others else None


def _device(facts: Case, operands: list[Value]) -> Finding:
    call = facts.failing_call
    common = Counter(each["device"] for each in facts.parameters).most_common(1)
    usual = common[0][0] if common else operands[0].device
    odd = next((each for each in operands if each.device != usual), operands[-1])
    other = next(each for each in operands if each.device != odd.device)
    module, trail = _trail(facts, odd, lambda value: value.device, call)
    hints = {
        "attribute": "A plain attribute does not follow `.to()`; use `register_buffer`.",
        "parameter": "Register the layer (`nn.ModuleList`, not a list) and call `.to()` after "
        "it is added.",
    }
    return Finding(
        id="device-mismatch",
        severity="cause",
        module=facts.failing_module or module,
        summary=f"{facts.culprit_name(call)} got {odd.label} on {odd.device} and {other.label} on "
        f"{other.device}.",
        evidence=list(filter(None, [*trail, f"It fails on {facts.quoted(facts.failure_site)}."])),
        hint=hints.get(odd.role, "Move it with `.to(device)`, or pass `device=` where it is made."),
    )


def _trail(
    facts: Case, value: Value, quality: Callable[[Value], str], failing: Call | None
) -> tuple[str | None, list[str | None]]:
    """Follow a dtype or device upstream: the module where it began, and the evidence."""
    wrong = quality(value)
    used_at = failing.site if failing else facts.failure_site
    while (call := value.made_by) is not None:
        upstream = next((each for each in call.inputs if quality(each) == wrong), None)
        if upstream is None:
            return call.module, [f"It becomes {wrong} at {code(call.name)} {facts.place(call)}."]
        value, used_at = upstream, call.site
    began = wording.sentence(f"{value.label} is already {wrong} when the step begins")
    module = value.name.rpartition(".")[0] if value.is_weight and value.name else None
    return module, [None if dtype_change(facts) else began, facts.made_where(value, used_at)]


RULE = Rule(("dtype-mismatch", "device-mismatch"), "errors", find)
