"""A torch call refused for an argument that is no tensor, as trials on made-up tensors showed."""

from ...._records.findings import Finding
from ...._records.origins import Trail
from ...._records.tape import CallRecord, Remedy
from ...._values.text import code, listed
from ...case import Case
from ...provenance.experiment import blamed_arguments, tensor_remedies
from ...provenance.trails import is_explained, traced
from ...trail_wording import explained
from ...wording import culprit, failing_line, sentence, shape
from ..rule import Rule

_MAX_NAMED = 4


def find(case: Case) -> list[Finding]:
    call, blamed = case.tape.failing_call, blamed_arguments(case)[:_MAX_NAMED]
    if call is None or not blamed:
        return []
    experiment, rivals = case.tape.record.experiment, tensor_remedies(case)
    is_shrunk = experiment is not None and experiment.is_shrunk
    tensors = "smaller made-up tensors" if is_shrunk else "made-up tensors"
    tried = f"tried on {tensors}" if case.tape.operands else "tried again"
    passes = ", or ".join(map(_change, blamed))
    trails = [trail for remedy in blamed if (trail := _trail_of(case, call, remedy))]
    named = [trail for trail in trails if trail.name != trail.value]
    finding = Finding(
        id="bad-argument",
        severity="cause",
        module=case.failing_module,
        summary=_summary(case, call, blamed),
        evidence=[
            sentence(f"{tried}, the call passes {passes}"),
            *(line for trail in named for line in explained(case, trail)),
            *(_rival(remedy) for remedy in rivals[:1]),
            f"It fails on {failing_line(case)}.",
        ],
        hint=_hint(blamed, has_rival=bool(rivals)),
        tested=True,
    )
    # Of several that are at fault together, a variable is likelier to be wrong than a literal.
    return [traced(case, finding, next(iter(named if len(blamed) > 1 else trails), None))]


def _trail_of(case: Case, call: CallRecord, remedy: Remedy) -> Trail | None:
    """Of the one argument of the user's own call that has this value."""
    by_keyword = case.origins.arguments.get(remedy.name or "")
    given = [by_keyword] if by_keyword else case.origins.arguments.values()
    alike = [one for one in given if one.value == remedy.was]
    is_direct = call.library_site is None and len(alike) == 1 and is_explained(alike[0])
    name = case.origins.expression.code if case.origins.expression else ""
    return alike[0] if is_direct and call.name in name else None


def _summary(case: Case, call: CallRecord, blamed: list[Remedy]) -> str:
    where = f"In {culprit(case, call)}, " if case.failing_module else ""
    refuses = f"{where}{code(call.name)} refuses"
    shapes = [shape(tensor.shape) for tensor in case.tape.operands[:3]]
    tensors = "a tensor of shape" if len(shapes) == 1 else "tensors of shapes"
    given = f", given {tensors} {listed(shapes)}" if shapes else ""
    if len(blamed) > 1:
        which = "either" if len(blamed) == 2 else "any one"
        together = listed(map(_as_given, blamed))
        return f"{refuses} {together} together{given}: changing {which} ends the error."
    [remedy] = blamed
    if _is_of_all(remedy):
        return f"{refuses} {code(remedy.was)}: they are all plain numbers."
    if remedy.kind == "type" and remedy.was_type != remedy.now_type:
        return f"{refuses} {_as_given(remedy)}, which is of type {remedy.was_type}."
    return f"{refuses} {_as_given(remedy)}{given if remedy.kind == 'value' else ''}."


def _is_of_all(remedy: Remedy) -> bool:
    return remedy.position is None and remedy.keyword is None


def _name(remedy: Remedy) -> str:
    if _is_of_all(remedy):
        return "each"
    return code(remedy.name) if remedy.name else "that argument"


def _as_given(remedy: Remedy) -> str:
    return (
        code(f"{remedy.name}={remedy.was}") if remedy.name else f"the argument {code(remedy.was)}"
    )


def _change(remedy: Remedy) -> str:
    if remedy.kind == "dropped":
        return f"without {_name(remedy)}"
    if remedy.now_type == "Tensor":
        return f"with a tensor for {_name(remedy)}"
    if remedy.name is None:
        return f"with {code(remedy.now)} for {code(remedy.was)}"
    return f"with {code(f'{remedy.name}={remedy.now}')}"


def _rival(remedy: Remedy) -> str:
    trait = "that is" if remedy.kind == "layout" else f"of {remedy.kind}"
    return f"It also passes unchanged on a tensor {trait} {remedy.now}."


def _hint(blamed: list[Remedy], *, has_rival: bool) -> str:
    first = blamed[0]
    if len(blamed) > 1:
        return "Change the one that is not what you meant; the trials cannot tell which that is."
    if first.kind == "dropped":
        return f"Leave {_name(first)} out, or look up what this function takes in its place."
    if first.now_type == "Tensor" and first.was != "None":
        return f"Make {_name(first)} a tensor, with `torch.as_tensor`."
    if first.kind == "type":
        return f"Give {_name(first)} the type that the call takes, where its value is made."
    rival = " If it is right as it is, the tensor is not what it should be." if has_rival else ""
    return (
        f"Correct {_name(first)} where it is set; the value tried is only one that passes.{rival}"
    )


RULE = Rule(ids=("bad-argument",), group="errors", find=find)
