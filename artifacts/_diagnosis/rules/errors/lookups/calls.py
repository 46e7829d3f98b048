"""A call that does not fit its function, or that had to come first."""

from ....._records.findings import Finding
from ....._records.origins import Lookup
from ....._values.text import code
from ....case import Case
from ....provenance.trails import is_explained, traced
from ....provenance.versions import library, third_party
from ....trail_wording import source
from ....wording import quoted
from .phrases import (
    asked_here,
    available_names,
    if_another_version,
    lookup_finding,
    nearest_names,
    past,
)


def refused_arguments(case: Case, lookup: Lookup) -> Finding:
    owner, asker = library(case, lookup.package), third_party(case, lookup.asked_by)
    function = code(lookup.owner) + (f" of the installed {owner}" if owner else "")
    wanted, given = code(lookup.wanted), lookup.wanted_trail
    problem = {
        "keyword": f"takes no keyword {wanted}",
        "argument": f"needs {wanted}, which the call does not pass",
        "twice": f"gets {wanted} both by position and by keyword",
    }.get(lookup.kind, "takes fewer arguments by position than the call passes")
    is_spread = given is not None and given.name.startswith("**")
    finding = lookup_finding(
        f"{function} {problem}.",
        [
            f"The call is made by {asker}." if asker else "",
            f"{wanted} is passed in {code(given.name)}: it {source(case, given)}."
            if given and is_spread and source(case, given)
            else "",
            nearest_names(lookup),
            available_names(lookup, "parameter"),
            f"It is defined on {quoted(case, lookup.defined_on)}." if lookup.defined_on else "",
            *past(case, lookup.owner_trail),
        ],
        if_another_version(owner.name)
        if owner and lookup.kind == "keyword"
        else "Make the call and the parameters agree.",
        lookup.defined_on if asker else asked_here(case, lookup),
    )
    if lookup.owner.endswith("_forward_unimplemented"):
        finding.summary = "The module that is called defines no `forward`."
    return traced(case, finding, given if is_spread and is_explained(given) else None)


def missed_call(case: Case, lookup: Lookup) -> Finding:
    failing = case.origins.expression.code if case.origins.expression else ""
    lacks = "" if lookup.skipped else ": none of the project's imported files calls it"
    return lookup_finding(
        f"{code(failing)} needs a call of {code(lookup.wanted)} before it, and that has not "
        f"happened{lacks}.",
        [],
        f"Call {code(lookup.wanted)} first, or skip this line where that is not done.",
    )
