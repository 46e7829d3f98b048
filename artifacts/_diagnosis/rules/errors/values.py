"""A plain value that the error names: a None, a wrong type, a zero, an empty container."""

import re
from dataclasses import replace

from ...._records.findings import Finding
from ...._records.origins import Trail
from ...._values.text import code, codes, listed
from ...case import Case
from ...provenance.data import loader_of_short_batch, size_changes
from ...provenance.experiment import blamed_arguments
from ...provenance.trails import is_explained, located, root, traced, weightiest
from ...provenance.versions import libraries_called
from ...raised import error_says, is_graph_break
from ...trail_advice import advice
from ...trail_wording import explained, history, told
from ...version_wording import against_the_project
from ...wording import describe_last_batch, describe_size_change, quoted
from ..rule import Rule
from .data_lines import with_the_line

_OF_VALUES = ("type", "value", "empty", "zero", "index", "quoted")


def find(case: Case) -> list[Finding]:
    suspects = [one for one in case.origins.suspects if one.suspicion in _OF_VALUES]
    if special := _without_gradient(case, suspects) or _twin(case):
        return [special]
    # A quoted word is the weakest link, so an error about tensors is left to their rules.
    known = [
        suspect
        for suspect in suspects
        if adds_to_the_error(case, suspect)
        and not (suspect.suspicion == "quoted" and case.tape.failing_call)
    ]
    if not known or is_graph_break(case):
        return []
    blamed = weightiest(known) or known[0]
    if (
        blamed_arguments(case)
        and root(blamed).kind in ("literal", "computed")
        and blamed.value != "None"
    ):
        return []  # The trials say more.
    others = [suspect for suspect in suspects if suspect is not blamed]
    finding = Finding(
        id="bad-value",
        severity="cause",
        module=case.failing_module,
        summary=told(case, blamed),
        evidence=[
            *history(case, blamed),
            _what_would_do(case) if blamed.suspicion == "quoted" else "",
            *(line for other in others for line in explained(case, other)),
            *map(describe_size_change, size_changes(case)[:1]),
            describe_last_batch(loader_of_short_batch(case)) if size_changes(case) else "",
            use_of(case, blamed),
        ],
        hint=advice(blamed),
    )
    finding = replace(traced(case, finding, blamed), tested=_was_tested(case, blamed))
    return [out_of_order(case, finding, blamed) or with_the_line(case, finding)]


def adds_to_the_error(case: Case, trail: Trail) -> bool:
    """That a value is the result of the call which stands on the failing line is no news."""
    site = case.first_site
    is_here = site is not None and all(
        (one.file, one.line) == (site.file, site.line) for one in trail.steps
    )
    is_bare = trail.kind in ("unknown", "call", "built", "computed", "literal")
    # A library's complaint may not say which of the line's values it is about.
    is_bare = (
        is_bare and not trail.detail and trail.received_as is None and trail.suspicion != "quoted"
    )
    is_plain_to_see = is_here and is_bare and not (trail.because or trail.skipped)
    return is_explained(trail) and (not is_plain_to_see or bool(size_changes(case)))


def _without_gradient(case: Case, suspects: list[Trail]) -> Finding | None:
    """A `.grad` is None until a backward pass reaches its weight."""
    name = next(
        (one.name for one in suspects if one.name.endswith(".grad") and one.value == "None"), None
    )
    frozen, unused = (
        case.parameters_with("frozen"),
        case.parameters_with("no-gradient", "trainable"),
    )
    if name is None or not (frozen or unused):
        return None
    is_all = len(unused) == len(case.parameters)
    names = [codes((one.name for one in which), 3) for which in (frozen, unused)]
    reasons = [
        f"{names[0]} are frozen" if frozen else "",
        "no backward has run since the gradients were cleared" if is_all else "",
        f"{names[1]} got no gradient, as they had no part in the loss"
        if unused and not is_all
        else "",
    ]
    return Finding(
        id="bad-value",
        severity="cause",
        summary=f"{code(name)} is None: {listed(filter(None, reasons))}.",
        evidence=[f"It fails on {quoted(case, case.first_site)}."],
        hint="Skip the weights whose `grad` is None, and do this after `backward()`.",
    )


def _twin(case: Case) -> Finding | None:
    twin = next((one for one in case.origins.suspects if one.suspicion == "twin"), None)
    if twin is None:
        return None
    return Finding(
        id="bad-value",
        severity="cause",
        summary=f"{code(twin.name)} is a {code(twin.setting)} of {code(twin.package)}, and "
        f"{code(twin.detail)} wants its own class of that name: the code mixes two packages.",
        evidence=[f"It fails on {quoted(case, case.first_site)}."],
        hint=f"Import everything from {code(twin.detail)}, or from {code(twin.package)}.",
    )


def out_of_order(case: Case, finding: Finding, trail: Trail) -> Finding | None:
    """If the value was meant for another parameter than the one that it reached."""
    parameter = trail.received_as or ""
    meant = case.origins.misplaced.get(parameter)
    if meant is None:
        return None
    called = libraries_called(case)[:1]
    whose = "".join(f" in the installed {library}" for library in called)
    finding = replace(
        finding,
        summary=f"{code(meant)} is passed by position, and lands in the parameter "
        f"{code(parameter)}: the function has a {code(meant)} too, but in another order{whose}.",
        evidence=[told(case, trail), *(against_the_project(case, library) for library in called)],
        hint="Pass those arguments by keyword.",
    )
    return located(case, finding, case.first_site)


def _what_would_do(case: Case) -> str:
    """The error's other quoted words, if it lists them as choices."""
    rest = error_says(case, r"(?i)(?:following|one of|choices|available \w+)(?: are| is)?:? (.*)")
    words = re.findall(r"""['"`]([\w./-]+)['"`]""", rest[1]) if rest else []
    return f"It would take {codes(words, 8)}." if words else ""


def use_of(case: Case, trail: Trail) -> str:
    fails = f"It fails on {quoted(case, case.first_site)}"
    is_renamed = trail.received_as not in (None, trail.name)
    return (
        f"{fails}, where a library has it as {code(trail.received_as)}."
        if is_renamed
        else f"{fails}."
    )


def _was_tested(case: Case, trail: Trail) -> bool:
    remedies = blamed_arguments(case)
    return len(remedies) == 1 and remedies[0].was == trail.value


RULE = Rule(ids=("bad-value",), group="errors", find=find)
