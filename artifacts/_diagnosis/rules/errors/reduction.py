"""DDP waits for gradients that never came, or got one twice."""

from ...._records.clues import ModelPart, Reduction
from ...._records.findings import Finding
from ...._records.site import Site
from ...._records.tape import DeadEnd
from ...._values.text import code, codes
from ...case import Case
from ...provenance.freezing import requires_grad_sites
from ...provenance.parts import PartInSource, find_part
from ...provenance.source import calls_to
from ...provenance.trails import located
from ...wording import count, quoted
from ..rule import Rule

_LET_DDP_LOOK = "`find_unused_parameters=True` to DDP"

# A sentence, and the lines that it is about. The first is the one that a fix would edit.
_Account = tuple[str, list[Site | None]]


def find(case: Case) -> list[Finding]:
    reduction = case.clues.reduction
    if reduction is None or not reduction.parts:
        return []
    return [(_unused if reduction.problem == "unused" else _ready_twice)(case, reduction)]


def _unused(case: Case, reduction: Reduction) -> Finding:
    parts, first = reduction.parts, reduction.parts[0]
    ends = {end.part: end for end in case.tapes.dead_ends}
    source = find_part(case, first)
    why, sites = _why(case, reduction, first, source, ends.get(first.path))
    others = [
        _why(case, reduction, part, find_part(case, part), ends.get(part.path))[0]
        for part in parts[1:3]
    ]
    made = source.made if source else None
    how_many = ("" if reduction.is_complete else "at least ") + count(reduction.count, "parameter")
    finding = Finding(
        id="unused-parameters",
        severity="cause",
        module=first.path if first.is_module else first.path.rpartition(".")[0],
        summary=f"{codes((part.path for part in parts), 3)} got no gradient in the last backward, "
        f"and DDP waits for every parameter that it was built with. {why}".strip(),
        evidence=[
            f"DDP reports {how_many} as unused: "
            f"{codes((name for part in parts for name in part.parameters), 4)}.",
            "An earlier backward reached every parameter, so this differs from step to step."
            if reduction.finished_before
            else "",
            _describe_making(case, first, source),
            *others,
        ],
        hint=_hint(reduction, source, ends.get(first.path)),
    )
    return located(case, finding, *filter(None, [*sites, made, _wrapping(case)]))


def _why(
    case: Case,
    reduction: Reduction,
    part: ModelPart,
    source: PartInSource | None,
    end: DeadEnd | None,
) -> _Account:
    name = code(part.path)
    if reduction.frozen == reduction.count:
        sites = requires_grad_sites(case)
        if len(sites) > 1 and (wrapping := _wrapping(case)):
            sites = [at for at in sites if at.file == wrapping.file and at.line > wrapping.line]
        return f"{name} has been frozen since DDP was built.", [*sites] if len(sites) == 1 else []
    if end is not None and end.kind != "unused":
        return _describe_end(case, name, end)
    skipped = f"That step skipped {name}. " if end is not None else ""
    if source is None or not source.uses:
        return skipped.strip(), []
    subject = "It" if source.is_the_part and skipped else code(source.attribute)
    if source.condition is not None:
        where = f"{subject} is used only under the condition on {quoted(case, source.condition)}."
        return skipped + where, [source.condition, source.uses[0]]
    where = f"{subject} is used on {quoted(case, source.uses[0])}."
    return skipped + where, [source.uses[0]] if reduction.finished_before else []


def _describe_end(case: Case, name: str, end: DeadEnd) -> _Account:
    line = quoted(case, end.site)
    if end.kind == "cut":
        return f"{code(end.op)} on {line} cuts {name} off from the loss.", [end.site]
    if end.kind == "no-grad":
        return f"Gradients are off on {line}, which cuts {name} off from the loss.", [end.site]
    last = f"What {name} computes gets as far as {line}"
    if end.loss_site in (None, end.site):
        return f"{last}, and does not reach the loss.", [end.site]
    loss, sites = quoted(case, end.loss_site), [end.site, end.loss_site]
    if end.is_scalar:  # A term of the loss is ready, and only has to be added.
        return f"{last}, and the graph of the loss on {loss} leaves it out.", sites[::-1]
    return f"{last}, and does not reach the loss on {loss}.", sites


def _describe_making(case: Case, part: ModelPart, source: PartInSource | None) -> str:
    if source is None or source.made is None:
        return ""
    inside = "" if source.is_the_part else f" is part of {code(source.attribute)}, which"
    return f"{code(part.path)}{inside} is made on {quoted(case, source.made)}."


def _hint(reduction: Reduction, source: PartInSource | None, end: DeadEnd | None) -> str:
    if reduction.frozen:
        return "Freeze parameters before the model is wrapped in DDP, or wrap it again."
    if reduction.is_static:
        return f"`static_graph=True` needs all steps alike. In its place, pass {_LET_DDP_LOOK}."
    if reduction.finds_unused:
        return (
            "`find_unused_parameters=True` covers only what the outputs of `forward` do not depend "
            "on. Return only what the loss uses, or detach the rest."
        )
    if end is not None and end.kind in ("cut", "no-grad"):
        return "If it should train, keep its graph. If not, freeze it before DDP wraps the model."
    is_skipped = end is None or end.kind == "unused"
    if reduction.finished_before or (is_skipped and source is not None and source.condition):
        return f"If a step may skip it, pass {_LET_DDP_LOOK}. Else use it on every step and rank."
    return (
        "Use it in the loss, or remove or freeze it before the model is wrapped. Or pass "
        f"{_LET_DDP_LOOK}, which costs time at every step."
    )


def _wrapping(case: Case) -> Site | None:
    sites = [*calls_to(case, "DistributedDataParallel"), *calls_to(case, "DDP")]
    return sites[0] if len(sites) == 1 else None


def _ready_twice(case: Case, reduction: Reduction) -> Finding:
    name = reduction.parts[0].parameters[0]
    is_reentrant = reduction.has_reentrant_checkpoint
    calls = [*calls_to(case, "checkpoint"), *calls_to(case, "gradient_checkpointing_enable")]
    calls = [site for site in calls if is_reentrant and "_checkpoint(" not in site.code]
    finding = Finding(
        id="ready-twice",
        severity="cause",
        module=name.rpartition(".")[0],
        summary=f"{code(name)} got two gradients before DDP had reduced the first."
        + " The graph has a reentrant checkpoint, which runs a backward of its own." * is_reentrant,
        evidence=[f"Checkpointing is asked for on {quoted(case, site)}." for site in calls[:2]],
        hint="Pass `use_reentrant=False` to the checkpoint."
        if is_reentrant
        else "Look for a use of it outside the wrapped `forward`, or a second `backward`.",
    )
    return located(case, finding, *calls[:2])


RULE = Rule(ids=("unused-parameters", "ready-twice"), group="errors", find=find)
