"""A NaN or Inf that the step did not make: it came with the data, or was in the weights."""

from ...._records.findings import Finding
from ... import wording
from ...case import Case
from ...provenance.non_finite import Story, blame, extent, kind_of, tell
from ...provenance.tape import Value
from ...wording import code
from ..rule import Rule

_DATA_HINT = (
    "Look at that row in the data and at the code that prepares it (empty cells, a division by a "
    "zero deviation, log of 0). Drop or fill it there, for example with `torch.nan_to_num`."
)


def find(facts: Case) -> list[Finding]:
    story = tell(facts)
    if story is None:
        return _from_the_record(facts)
    origin = story.accident
    if origin["source"] != "outside":
        origin = story.chain[-1]
        if origin["source"] != "outside" or _masks_attention(story):
            return []
    value = story.trace.values.get(origin["value"])
    if value is not None and value.is_weight:
        return [_in_weights(story, value)]
    users = [call for call in story.trace.calls.values() if value in call.inputs]
    is_target = bool(users) and users[0].is_loss
    label = value.label if value else "a tensor from outside the model"
    earlier = sum(row["step"] < story.trace.step for row in facts.steps.get("recent", []))
    evidence = [
        f"It has shape {wording.shape(origin['shape'])}, and the weights were finite."
        if not users
        else f"It has shape {wording.shape(origin['shape'])} and goes into "
        f"{code(users[0].name)} {facts.place(users[0])}.",
        facts.made_where(value, users[0].site if users else None) if value else None,
        "The steps before had a finite loss." if earlier else None,
        story.aftermath(),
    ]
    summary = (
        f"The {'target' if is_target else 'input'} {label} of step {story.trace.step} already "
        f"holds {extent(origin)}, before the model computes anything from it."
    )
    return [
        Finding(
            id="nan-input",
            severity=blame(facts),
            module=None,
            summary=summary,
            evidence=list(filter(None, evidence)),
            hint=_DATA_HINT,
        )
    ]


def _masks_attention(story: Story) -> bool:
    return any(word in (story.chain[0]["op"] or "") for word in ("softmax", "attention"))


def _in_weights(story: Story, value: Value) -> Finding:
    facts, step = story.facts, story.trace.step
    before = [row for row in facts.steps.get("recent", []) if row["step"] < step]
    kinds = [each["type"] for each in facts.optimizers]
    settings = [group["settings"] for each in facts.optimizers for group in each["groups"]]
    eps = next((each["eps"] for each in settings if isinstance(each.get("eps"), float)), None)
    summary = f"{value.label} already holds {kind_of(story.chain[-1])} when step {step} begins."
    module = (value.name or "").rpartition(".")[0]
    if story.trace.data["notes"]:
        evidence = [wording.sentence(note) for note in story.trace.data["notes"]]
        hint = "Run under `artifacts run --sync` to catch the step that spoils it."
        return Finding(
            id="nan-weights",
            severity="warning",
            module=module,
            summary=summary,
            evidence=list(filter(None, evidence)),
            hint=hint,
        )
    if value.role != "parameter" or not before:
        hint = "Check how it is initialised, loaded or updated; `torch.empty` holds garbage."
        evidence = [facts.made_where(value, None) or ""]
        return Finding(
            id="nan-weights",
            severity=blame(facts),
            module=module,
            summary=summary,
            evidence=list(filter(None, evidence)),
            hint=hint,
        )
    healthy = (
        f"Step {before[-1]['step']} had a finite loss ({wording.number(before[-1]['loss'])}) and "
        f"gradient norm ({wording.number(before[-1]['grad_norm'])}), so its update did it."
    )
    # The smallest float16 is about 6e-8.
    if value.dtype == "float16" and eps is not None and eps < 6e-8:
        return Finding(
            id="half-precision",
            severity=blame(facts),
            module=module,
            summary=f"{kinds[0]} turned float16 weights non-finite: its `eps` of {eps} rounds to 0 in "
            "float16, so the update divides by zero.",
            evidence=list(filter(None, [summary, healthy])),
            hint="Keep the weights in float32 and use `torch.autocast`, or use bfloat16, or `eps=1e-4`.",
        )
    hint = "Check the optimizer's settings, and any code that changes weights or gradients by hand."
    return Finding(
        id="nan-weights",
        severity=blame(facts),
        module=module,
        summary=summary,
        evidence=list(filter(None, [healthy])),
        hint=hint,
    )


def _from_the_record(facts: Case) -> list[Finding]:
    """Without a re-run that shows the origin, say what the recorder saw and no more."""
    bad = facts.steps.get("first_bad")
    record = facts.steps.get("bad_pass") or facts.steps.get("last_pass") or {}
    for each in record.get("inputs", []):
        if each["nan"] and (bad or facts.is_own_check):
            summary = (
                f"The input {code(each['name'])} of step {record['step']} already holds "
                f"{wording.count(each['nan'], 'NaN value')}."
            )
            return [
                Finding(
                    id="nan-input",
                    severity=blame(facts),
                    module=None,
                    summary=summary,
                    evidence=[],
                    hint=_DATA_HINT,
                )
            ]
    spoiled = facts.spoiled
    if bad is None and not spoiled:
        return []
    summary = (
        f"The {bad['what']} first turned non-finite in step {bad['step']}; where is unknown."
        if bad
        else "Some weights are not finite, and the step that spoiled them was not seen."
    )
    evidence = [
        f"Not finite now: {wording.codes(spoiled)}." if spoiled else None,
        "That step stayed finite when it ran again here, so the value may have come from another "
        "rank, a gradient hook or a kernel that is not deterministic."
        if facts.birth is not None and facts.birth.data["outcome"] == "no-error"
        else None,
    ]
    hint = "Run under `artifacts run` (with `--sync` on a GPU) to have that step run op by op."
    return [
        Finding(
            id="non-finite",
            severity="warning",
            module=None,
            summary=summary,
            evidence=list(filter(None, evidence)),
            hint=hint,
        )
    ]


RULE = Rule(("nan-input", "nan-weights", "half-precision", "non-finite"), "numerics", find)
