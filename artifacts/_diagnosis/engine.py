"""Runs the rules over a bundle. A rule is a module with `find(facts) -> list[Finding]`."""

from typing import Any

from .._containment import contained
from .._storage.reader import BundleReader
from .case import Case
from .finding import Finding
from .rules import deaths
from .rules.errors import (
    backward_twice,
    batch_norm,
    compiling,
    data_loading,
    dtypes,
    in_place,
    indices,
    no_graph,
    out_of_memory,
    shapes,
    state_dict,
)
from .rules.numerics import divergence, half_precision, nan_input, nan_op
from .rules.silent import broadcasts, never_trained

# A group's rules are rival explanations, most specific first; one that answers ends the group.
GROUPS = (
    (
        deaths,
        data_loading,
        out_of_memory,
        state_dict,
        in_place,
        backward_twice,
        no_graph,
        batch_norm,
        indices,
        dtypes,
        shapes,
        compiling,
    ),
    (divergence, half_precision, nan_input, nan_op),
    (broadcasts,),
    (never_trained,),
)


def diagnose(reader: BundleReader) -> list[dict[str, Any]]:
    """Findings, likeliest first. Only the first group that finds a cause gets to call it one."""
    facts = Case(reader)
    causes: list[dict[str, Any]] = []
    warnings: list[dict[str, Any]] = []
    for group in GROUPS:
        is_explained = bool(causes)
        for finding in _first_answer(group, facts):
            if finding.severity == "cause" and not is_explained:
                causes.append(finding.to_dict())
            else:
                warnings.append(finding.to_dict() | {"severity": "warning"})
    return causes + warnings


def _first_answer(group: tuple[Any, ...], facts: Case) -> list[Finding]:
    for rule in group:
        with contained():
            findings: list[Finding] = rule.find(facts)
            if findings:
                return findings
    return []
