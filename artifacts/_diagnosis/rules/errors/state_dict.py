"""A checkpoint whose keys or shapes do not fit the model."""

from typing import NamedTuple

from ...._records.clues import RejectedGroups, RejectedState
from ...._records.findings import Finding
from ...._records.origins import Trail
from ...._values.state_keys import WRAPPERS, commonest_prefix, layers_of
from ...._values.text import code, codes, listed
from ...case import Case
from ...provenance.source import defined_where
from ...provenance.trails import located, traced
from ...raised import error_says
from ...trail_wording import size_told
from ...wording import count, describe_source, failing_line, shape
from ..rule import Rule


class Explanation(NamedTuple):
    summary: str
    evidence: list[str]
    hint: str
    # The setting that makes the model differ. Without one, the loading line is what to change.
    trail: Trail | None = None


def find(case: Case) -> list[Finding]:
    state, groups = case.clues.state_dict, case.clues.optimizer_state
    if groups is not None:
        found = _other_groups(case, groups)
    elif state is None or not error_says(case, r"Error\(s\) in loading state_dict"):
        return []
    else:
        found = (
            _nested(state)
            or _prefixed(state)
            or _renamed(state)
            or _resized(case, state)
            or _other(state)
        )
    finding = Finding(
        id="state-dict-mismatch",
        severity="cause",
        summary=found.summary,
        evidence=[*found.evidence, f"It is loaded on {failing_line(case)}."],
        hint=found.hint,
    )
    is_a_matter_of_keys = state is not None and bool(_nested(state) or _prefixed(state))
    if is_a_matter_of_keys:
        return [located(case, finding, case.failure_site)]
    return [traced(case, finding, found.trail)]


def _other_groups(case: Case, groups: RejectedGroups) -> Explanation:
    frozen = [parameter.name for parameter in case.parameters_with("frozen")]
    return Explanation(
        f"The saved optimizer has {_groups(groups.saved)}, and this {groups.type} has "
        f"{_groups(groups.own)}: it was built over other parameters.",
        [f"The model has {len(frozen)} frozen now, in {_layers(frozen)}." if frozen else ""],
        "Build the optimizer as it was when it was saved, with the same parameters frozen.",
    )


def _groups(sizes: list[int]) -> str:
    if len(sizes) == 1:
        return count(sizes[0], "parameter")
    return f"{len(sizes)} groups, of {listed(sizes)} parameters"


def _nested(state: RejectedState) -> Explanation | None:
    if not state.nested or not state.missing:
        return None
    named = [key for key in state.nested if "optim" not in key and "sched" not in key]
    return Explanation(
        "The whole checkpoint was passed, not the weights inside it: its keys are "
        f"{codes(state.unexpected)}.",
        [f"{state.type} expects keys such as {code(state.missing[0])}."],
        f"Pass `checkpoint[{(named or state.nested)[0]!r}]`.",
    )


def _prefixed(state: RejectedState) -> Explanation | None:
    in_checkpoint = _extra_prefix(state.unexpected, state.missing)
    prefix = in_checkpoint or _extra_prefix(state.missing, state.unexpected)
    if prefix is None:
        return None
    wrapper = listed(name for part, name in WRAPPERS.items() if part in prefix) or "another module"
    example = (
        f"The checkpoint has {code(state.unexpected[0])}, and {state.type} wants keys such as "
        f"{code(state.missing[0])}."
    )
    if in_checkpoint:
        return Explanation(
            f"The checkpoint's keys carry the prefix {code(prefix)}, which {state.type} does not "
            f"have: it was saved from a model wrapped in {wrapper}.",
            [example],
            f"Save `model.{prefix}state_dict()`, or strip the prefix on loading with "
            f"`key.removeprefix({prefix!r})`.",
        )
    return Explanation(
        f"The model's keys carry the prefix {code(prefix)}, which the checkpoint does not have: "
        f"the model is wrapped in {wrapper}.",
        [example],
        f"Load into `model.{prefix[:-1]}`, or load before wrapping.",
    )


def _extra_prefix(longer: list[str], shorter: list[str]) -> str | None:
    """The prefix by which most of the longer keys differ from the shorter ones."""
    prefix, amount = commonest_prefix(longer, shorter)
    return prefix if amount > max(len(shorter), len(longer)) / 2 else None


def _renamed(state: RejectedState) -> Explanation | None:
    wanted, given = (
        sorted(key.rpartition(".")[2] for key in keys) for keys in (state.missing, state.unexpected)
    )
    if not wanted or wanted != given:
        return None
    return Explanation(
        f"The checkpoint has {_layers(state.unexpected)} where {state.type} has "
        f"{_layers(state.missing)}: the layers look renamed or moved since it was saved.",
        [f"For example, {code(state.unexpected[0])} against {code(state.missing[0])}."],
        "Rename the keys before loading. `strict=False` would leave those layers untrained.",
    )


def _resized(case: Case, state: RejectedState) -> Explanation | None:
    if not state.resized:
        return None
    first, *others = state.resized
    trail = next((size for size in case.origins.layer.values() if size.origin), None)
    return Explanation(
        f"{code(first.key)} is {shape(first.saved)} in the checkpoint and {shape(first.wanted)} "
        f"in {state.type}: the model was built with other sizes.",
        [
            *size_told(case, f"the model's {trail.value}" if trail else "", trail),
            f"Also of another size: {codes(other.key for other in others)}." if others else "",
            ""
            if trail
            else describe_source(case, defined_where(case, first.key, is_parameter=True)),
        ],
        "Build the model with the checkpoint's sizes. Only if these layers are meant to start "
        "anew, as a head for other classes is, delete their keys before loading.",
        trail,
    )


def _other(state: RejectedState) -> Explanation:
    return Explanation(
        f"The checkpoint is of another architecture than {state.type}: it lacks "
        f"{count(state.missing_count, 'key')} and has {state.unexpected_count} too many.",
        [
            f"Only in the model: {_layers(state.missing)}." if state.missing else "",
            f"Only in the checkpoint: {_layers(state.unexpected)}." if state.unexpected else "",
        ],
        "Build the model as it was when saved. `strict=False` would hide this, and drop or leave "
        "untrained the layers that differ.",
    )


def _layers(keys: list[str]) -> str:
    return codes(layers_of(keys))


RULE = Rule(ids=("state-dict-mismatch",), group="errors", find=find)
