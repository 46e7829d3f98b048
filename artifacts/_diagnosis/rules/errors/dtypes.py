"""A tensor of the wrong dtype or on the wrong device, followed to where it became so."""

from collections import Counter
from collections.abc import Iterable

from ...._records.findings import Finding
from ...._records.site import Site
from ...._records.tape import Role, TensorRecord
from ...._values.text import code
from ...case import Case
from ...provenance.data import dtype_change
from ...provenance.origin import Origin
from ...provenance.source import made_where
from ...provenance.tape import follow
from ...provenance.trails import located
from ...raised import error_says, is_tensor_error, stopped_by_own_check
from ...tape_index import is_loss, is_weight
from ...wording import count, culprit, describe_source, failing_line, label, placed, sentence
from ..rule import Rule

_ABOUT_DEVICES = (
    r"(?i)same device|on (the )?expected device|on (cuda|cpu|meta|mps)\b|\.cuda\.\w+Tensor"
)
_ABOUT_DTYPES = (
    r"(?i)\bdtypes?\b|scalar ?type|input type|not implemented for '|can't be cast"
    r"|must be long|only applicable to index tensor|expected floating point type"
)
_WANTS_WHOLE = r"(?i)expected[^.]*\b(long|int64)|must be long|index tensor|'(Float|Double)'"
_CASTS = {"float32": ".float()", "float64": ".double()", "int64": ".long()", "bool": ".bool()"}
_DEVICE_HINTS: dict[Role, str] = {
    "attribute": "A plain attribute does not follow `.to()`; use `register_buffer`.",
    "parameter": "Register the layer (`nn.ModuleList`, not a list) and call `.to()` after it is "
    "added.",
}
_MOVE_HINT = "Move it with `.to(device)`, or pass `device=` where it is made."


def find(case: Case) -> list[Finding]:
    if not is_tensor_error(case) or stopped_by_own_check(case):
        return []
    operands = case.tape.operands if case.was_reproduced else _operands_without_tape(case)
    if error_says(case, _ABOUT_DEVICES) and len({tensor.device for tensor in operands}) > 1:
        return [_device(case, operands)]
    if error_says(case, _ABOUT_DTYPES) and operands:
        return [_dtype(case, operands)]
    return []


def _operands_without_tape(case: Case) -> list[TensorRecord]:
    """What the failing module was given, and the first of its own weights."""
    given = [
        TensorRecord(role="input", name=value.name, dtype=value.dtype, device=str(value.device))
        for value in case.module_inputs
        if value.dtype is not None
    ]
    prefix = f"{case.failing_module}." if case.failing_module else ""
    weights = [
        TensorRecord(role="parameter", name=own.name, dtype=str(own.dtype), device=str(own.device))
        for own in case.parameters
        if own.name.startswith(prefix)
    ]
    return [*given, *weights[:1]] if given else []


def _dtype(case: Case, operands: list[TensorRecord]) -> Finding:
    call = case.tape.failing_call
    odd, wanted = _odd_dtype(case, operands)
    role = "a target" if call and is_loss(call) and odd is not operands[0] else "an input"
    got = f"{culprit(case, call)} got {role} of dtype {odd.dtype}"
    if wanted is None:
        summary = f"{got}, which it does not support."
    elif is_weight(odd):
        summary = f"{code(odd.name)} is {odd.dtype}, but the tensors that it meets are {wanted}."
    elif any(tensor.role == "parameter" and tensor.dtype == wanted for tensor in operands):
        summary = f"{got}, and its weights are {wanted}."
    else:
        summary = f"{got} where it needs {wanted}."
    cast = _CASTS.get(wanted, f".to(torch.{wanted})") if wanted else ".to(dtype)"
    numpy = " NumPy makes float64 unless told otherwise." if odd.dtype == "float64" else ""
    origin = follow(case.tape, odd, lambda _call, given: given.dtype == odd.dtype, call)
    change = dtype_change(case)
    finding = Finding(
        id="dtype-mismatch",
        severity="cause",
        module=case.failing_module or _module_of(origin),
        summary=summary,
        evidence=[
            f"{code(change.name)} was {change.usual_dtype} in the {count(change.batches, 'batch')} "
            f"before and is {change.dtype} in this one."
            if change
            else "",
            *_describe_origin(case, origin, odd.dtype),
            f"It fails on {failing_line(case)}.",
        ],
        hint=f"Convert it with {code(cast)} where it is made.{numpy}",
    )
    return located(case, finding, _line_of(origin))


def _odd_dtype(case: Case, operands: list[TensorRecord]) -> tuple[TensorRecord, str | None]:
    """The operand that is out of place, and the dtype that it should have, if that is known."""
    call = case.tape.failing_call
    data = [tensor for tensor in operands if tensor.role != "parameter"] or operands
    takes_indices = call is not None and not is_loss(call) and "embedding" in call.name
    if takes_indices:
        return data[0], "int64"
    if error_says(case, _WANTS_WHOLE) and len(data) > 1:
        return data[1] if call and is_loss(call) else data[-1], "int64"
    usual = _commonest(parameter.dtype for parameter in case.parameters) or "float32"
    autocast = call.autocast if call else []
    for tensor in (*data, *operands):
        if tensor.dtype not in (usual, *autocast, "bool"):
            return tensor, usual
    others = (tensor.dtype for tensor in operands if tensor.dtype != data[0].dtype)
    return data[0], next(others, None)


def _device(case: Case, operands: list[TensorRecord]) -> Finding:
    tape, call = case.tape, case.tape.failing_call
    usual = _commonest(parameter.device for parameter in case.parameters) or operands[0].device
    odd = next((tensor for tensor in operands if tensor.device != usual), operands[-1])
    other = next(tensor for tensor in operands if tensor.device != odd.device)
    origin = follow(tape, odd, lambda _call, given: given.device == odd.device, call)
    finding = Finding(
        id="device-mismatch",
        severity="cause",
        module=case.failing_module or _module_of(origin),
        summary=f"{culprit(case, call)} got {label(tape, odd)} on {odd.device} and "
        f"{label(tape, other)} on {other.device}.",
        evidence=[
            *_describe_origin(case, origin, odd.device),
            f"It fails on {failing_line(case)}.",
        ],
        hint=_DEVICE_HINTS.get(odd.role, _MOVE_HINT),
    )
    return located(case, finding, _line_of(origin))


def _line_of(origin: Origin) -> Site | None:
    """Only an op of the user's own is known to be where a tensor became so."""
    call = origin.call if origin.kind == "op" else None
    return call.site if call is not None and call.library_site is None else None


def _commonest(values: Iterable[str | None]) -> str | None:
    return next((value for value, _ in Counter(values).most_common(1)), None)


def _module_of(origin: Origin) -> str | None:
    """The module that made the tensor, or holds it as a weight."""
    if origin.kind == "op" and origin.call is not None:
        return origin.call.module
    tensor = origin.tensor
    return tensor.name.rpartition(".")[0] if tensor and is_weight(tensor) and tensor.name else None


def _describe_origin(case: Case, origin: Origin, wrong: str) -> list[str]:
    """Where a tensor got the wrong dtype or device."""
    if origin.kind == "op" and origin.call is not None:
        because = ", since autocast is on there" if wrong in origin.call.autocast else ""
        return [f"It becomes {wrong} at {placed(case, origin.call)}{because}."]
    used_at = origin.call.site if origin.call else case.failure_site
    made = made_where(case, origin.tensor, used_at) if origin.tensor else None
    name, scope = label(case.tape, origin.tensor), case.tape.record.scope
    began = sentence(f"{name} is already {wrong} when the {scope} begins")
    return ["" if dtype_change(case) else began, describe_source(case, made)]


RULE = Rule(ids=("dtype-mismatch", "device-mismatch"), group="errors", find=find)
