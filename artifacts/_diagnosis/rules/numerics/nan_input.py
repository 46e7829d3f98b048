"""A NaN or Inf that no recorded op made: a tensor brought it to the step, or a weight."""

from dataclasses import replace

from ...._records.findings import Finding
from ...._records.steps import Step
from ...._records.tape import NonFiniteOrigin, TensorRecord
from ...._values.text import code, number
from ...case import Case
from ...provenance.non_finite import (
    NonFiniteChain,
    could_follow_from_non_finite,
    find_non_finite_origin,
    is_attention,
)
from ...provenance.source import made_where
from ...provenance.tape import first_user
from ...raised import stopped_by_own_check
from ...tape_index import is_weight
from ...wording import count, describe_source, label, placed, sentence, shape
from ..rule import Rule, cause_if
from .phrases import describe_spread, extent, kind_of, name_of

_SMALLEST_HALF = 6e-8
_UNSEEN_HINT = (
    "What made it was not seen. It may be in the data (an empty cell), or come from the code that "
    "prepares this tensor (a division by a zero deviation, log of 0). Check `isfinite()` where it "
    "is loaded and after each change, and mend it there."
)


def find(case: Case) -> list[Finding]:
    chain = find_non_finite_origin(case)
    if chain is None:
        return _from_the_recorder(case)
    origin = chain.origin
    if origin.source != "outside":
        origin = chain.links[-1]
        if origin.source != "outside" or is_attention(chain.links[0]):
            return []
    tensor = chain.tape.tensor(origin.value)
    if tensor is not None and is_weight(tensor):
        return [_in_weights(case, chain, tensor)]
    return [_brought_in(case, chain, origin)]


def _steps_before(case: Case, chain: NonFiniteChain) -> list[Step]:
    return [row for row in case.steps.recent if row.step < chain.step and row.loss is not None]


def _brought_in(case: Case, chain: NonFiniteChain, origin: NonFiniteOrigin) -> Finding:
    tensor = chain.tape.tensor(origin.value)
    user = first_user(chain.tape, tensor) if tensor else None
    made = made_where(case, tensor, user.site if user else None) if tensor else None
    use = f" and goes into {placed(case, user)}" if user else ", and the weights were finite"
    return Finding(
        id="nan-input",
        severity=cause_if(could_follow_from_non_finite(case)),
        summary=f"When it first enters step {chain.step}, {name_of(chain.tape, tensor)} already "
        f"holds {extent(origin)}.",
        evidence=[
            f"It has shape {shape(origin.shape)}{use}.",
            describe_source(case, made),
            "The steps before had a finite loss." if _steps_before(case, chain) else "",
            describe_spread(case, chain),
        ],
        hint=_UNSEEN_HINT,
    )


def _in_weights(case: Case, chain: NonFiniteChain, weight: TensorRecord) -> Finding:
    spoiled = Finding(
        id="nan-weights",
        severity=cause_if(could_follow_from_non_finite(case)),
        module=(weight.name or "").rpartition(".")[0],
        summary=f"{label(chain.tape, weight)} already holds {kind_of(chain.links[-1])} when step "
        f"{chain.step} begins.",
    )
    if notes := chain.tape.record.notes:
        # The playback did not have what the step met, so the weight may have been spoiled since.
        return replace(
            spoiled,
            severity="warning",
            summary=f"{label(chain.tape, weight)} holds {kind_of(chain.links[-1])}, and what put "
            "it there was not seen.",
            evidence=list(map(sentence, notes)),
            hint="Check the last updates, and code that the recorder does not see, such as a "
            "replayed CUDA graph. On a GPU, `artifacts run --sync` reads each step at once.",
        )
    before = _steps_before(case, chain)
    if weight.role != "parameter" or not before:
        made = describe_source(case, made_where(case, weight))
        hint = "Check how it is initialised, loaded or updated; `torch.empty` holds garbage."
        return replace(spoiled, evidence=[made], hint=hint)
    norm = before[-1].grad_norm
    gradients = "finite gradients" if norm is None else f"gradient norm ({number(norm)})"
    healthy = (
        f"Step {before[-1].step} had a finite loss ({number(before[-1].loss)}) and {gradients}, "
        "so its update did it."
    )
    eps = _optimizer_eps(case)
    if weight.dtype == "float16" and eps is not None and eps < _SMALLEST_HALF:
        return replace(
            spoiled,
            id="half-precision",
            summary=f"{case.optimizers[0].type} turned float16 weights non-finite: its `eps` of "
            f"{eps} rounds to 0 in float16, so the update divides by zero.",
            evidence=[spoiled.summary, healthy],
            hint="Keep the weights in float32 and use `torch.autocast`, or use bfloat16, or "
            "`eps=1e-4`.",
        )
    hint = "Check the optimizer's settings, and any code that changes weights or gradients by hand."
    return replace(spoiled, evidence=[healthy], hint=hint)


def _optimizer_eps(case: Case) -> float | None:
    values = (group.settings.get("eps") for group in case.parameter_groups)
    return next((eps for eps in values if isinstance(eps, float)), None)


def _from_the_recorder(case: Case) -> list[Finding]:
    """Without a playback that shows the origin, the recorded inputs may still show it."""
    bad = case.steps.first_bad
    recorded = case.steps.bad_pass or case.steps.last_pass
    if recorded is not None and (bad or stopped_by_own_check(case)):
        for given in recorded.inputs:
            if given.nan:
                summary = (
                    f"When it first enters step {recorded.step}, {code(given.name)} already "
                    f"holds {count(given.nan, 'NaN value')}."
                )
                severity = cause_if(could_follow_from_non_finite(case))
                return [
                    Finding(id="nan-input", severity=severity, summary=summary, hint=_UNSEEN_HINT)
                ]
    return []


RULE = Rule(ids=("nan-input", "nan-weights", "half-precision"), group="numerics", find=find)
