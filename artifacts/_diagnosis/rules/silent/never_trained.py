"""Parameters that no update ever reaches: unregistered, left out of the optimizer, or frozen."""

from itertools import takewhile

from ...._records.findings import Finding
from ...._records.parameters import Parameter
from ...._values.text import code, codes, number
from ...._values.unregistered import unregistered_wording
from ...case import Case
from ...provenance.freezing import find_freezing
from ...provenance.source import assignments, calls_to, defined_where
from ...provenance.tape import sources, takes_gradients
from ...provenance.trails import located
from ...raised import stopped_by_own_check
from ...wording import count, describe_freezing, describe_source, placed, quoted
from ..rule import Rule, cause_if


def find(case: Case) -> list[Finding]:
    if not case.optimizers or case.steps.completed == 0:
        return []
    found = (_unregistered(case), _not_optimized(case), _unused(case), _frozen(case))
    return [finding for finding in found if finding is not None]


def _stopped_over_finite_results(case: Case) -> bool:
    """The only failure that these mistakes explain, since they raise nothing."""
    return stopped_by_own_check(case) and not case.failing_module and not case.steps.first_bad


def _unregistered(case: Case) -> Finding | None:
    # One that never got a gradient may be a helper kept out on purpose.
    missed = [
        held for held in case.clues.unregistered if held.has_gradient and not held.may_be_meant
    ]
    if not missed:
        return None
    first = missed[0]
    attribute = first.attribute.partition("[")[0]
    alike = [held for held in missed if held.attribute.partition("[")[0] == attribute]
    summary, hint = unregistered_wording(
        code(f"{first.owner or 'self'}.{attribute}"),
        container=None if first.attribute == attribute else first.container,
        is_module=first.is_module,
        count=len(alike),
    )
    defined = defined_where(case, attribute)
    finding = Finding(
        id="unregistered-parameters",
        severity=cause_if(_stopped_over_finite_results(case)),
        module=first.owner,
        summary=summary,
        evidence=[
            f"Gradients do reach these {sum(held.values for held in alike)} values.",
            describe_source(case, defined),
            _loss_course(case),
        ],
        hint=hint,
    )
    return located(case, finding, defined.site if defined else None)


def _not_optimized(case: Case) -> Finding | None:
    """Leaving weights out is often meant, so it takes poor results or a stale optimizer too."""
    abandoned = sum(group.abandoned for group in case.parameter_groups)
    if not abandoned and not _stopped_over_finite_results(case):
        return None
    updated = set(case.weights.updated_otherwise)
    outside = [
        parameter
        for parameter in case.parameters_with("not-in-optimizer", "trainable")
        if parameter.name not in updated and "no-gradient" not in parameter.status
    ]
    # A teacher gets no gradient. The model's own `zero_grad()` leaves none to see either.
    left_out = [parameter for parameter in outside if parameter.grad is not None]
    left_out = left_out or (outside if abandoned else [])
    if not left_out:
        return None
    stale = (each for each in case.optimizers if any(group.abandoned for group in each.groups))
    kind = next(stale, case.optimizers[0]).type
    built = calls_to(case, kind)
    module = _common_module(left_out)
    replaced = assignments(case, f".{module.rpartition('.')[2]}") if module else []
    finding = Finding(
        id="not-in-optimizer",
        severity=cause_if(_stopped_over_finite_results(case)),
        module=module,
        summary=f"{_names(left_out)} can train but {_is_are(left_out)} not in the {kind} "
        "optimizer, so its steps do not update them.",
        evidence=[
            f"The optimizer holds {count(abandoned, 'tensor')} with no gradient that the model "
            "does not have: a layer, or the model, may have been replaced after it was built."
            if abandoned
            else "",
            f"The optimizer is built on {quoted(case, built[0])}." if len(built) == 1 else "",
            f"{code(module)} is last assigned on {quoted(case, replaced[-1])}." if replaced else "",
            _loss_course(case),
        ],
        hint="Build the optimizer from `model.parameters()` after the model has its final layers, "
        "or use `add_param_group`. If this is meant, set `requires_grad=False` on them.",
    )
    return located(case, finding, built[0] if len(built) == 1 else None)


def _unused(case: Case) -> Finding | None:
    starved = case.parameters_with("no-gradient", "trainable")
    unused = [parameter for parameter in starved if "not-in-optimizer" not in parameter.status]
    # A backward that failed half-way leaves the rest without gradients too.
    if not unused or case.steps.completed is None or case.clues.backward or case.clues.reduction:
        return None
    tape, names = case.last_tape, {parameter.name for parameter in unused}
    cuts = [
        call
        for call in tape.record.calls
        if call.name in ("detach", "data")
        and takes_gradients(tape, call)
        and any(weight.name in names for weight in sources(tape, tape.inputs(call), "parameter"))
    ]
    # Many a model has a pooler or a head that its task does not use.
    if not cuts and not _stopped_over_finite_results(case):
        return None
    finding = Finding(
        id="no-gradient",
        severity=cause_if(_stopped_over_finite_results(case) and bool(cuts)),
        module=_common_module(unused),
        summary=f"{_names(unused)} got no gradient in the last backward pass.",
        evidence=[
            *(f"{placed(case, cut)} cuts the graph." for cut in cuts[:2]),
            _loss_course(case),
        ],
        hint="If they should train, look for a layer that forward skips, or a `detach()` or "
        "`no_grad()` after it.",
    )
    return located(case, finding, cuts[0].site if cuts else None)


def _frozen(case: Case) -> Finding | None:
    """Freezing is usually meant, so it is only worth a word when the results are poor."""
    frozen = case.parameters_with("frozen")
    if not frozen or not _stopped_over_finite_results(case):
        return None
    optimized = {name for group in case.parameter_groups for name in group.parameters}
    given = sum(parameter.name in optimized for parameter in frozen)
    freezing = find_freezing(case)
    return Finding(
        id="frozen-parameters",
        severity=cause_if(bool(given or freezing.unmatched)),
        module=_common_module(frozen),
        summary=f"{_names(frozen)} {_is_are(frozen)} frozen (`requires_grad=False`), so they "
        "never train.",
        evidence=[
            *describe_freezing(case, freezing),
            f"The optimizer was given {given} of them, to no effect." if given else "",
            _loss_course(case),
        ],
        hint="If they should train, set `requires_grad=True` and give them to the optimizer.",
    )


def _loss_course(case: Case) -> str:
    losses = [step.loss for step in case.steps.history if step.loss is not None]
    if len(losses) < 2 or case.steps.completed is None:
        return ""
    steps = count(case.steps.completed, "step")
    return f"The loss went from {number(losses[0])} to {number(losses[-1])} in {steps}."


def _names(parameters: list[Parameter]) -> str:
    return codes((parameter.name for parameter in parameters), 3)


def _is_are(parameters: list[Parameter]) -> str:
    return "is" if len(parameters) == 1 else "are"


def _common_module(parameters: list[Parameter]) -> str:
    paths = [parameter.name.split(".")[:-1] for parameter in parameters]
    levels = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return ".".join(names[0] for names in levels)


RULE = Rule(
    ids=("unregistered-parameters", "not-in-optimizer", "no-gradient", "frozen-parameters"),
    group="silent",
    find=find,
)
