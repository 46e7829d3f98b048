"""What the findings about lookups share."""

from ....._records.findings import Finding
from ....._records.origins import Lookup, Trail
from ....._records.site import Place, Site
from ....._values.text import code, codes, listed, with_article
from ....case import Case
from ....provenance.trails import is_explained
from ....provenance.versions import third_party
from ....trail_wording import history, source

_MAX_NAMED = 8
_VALUE_LIBRARIES = ("builtins", "collections", "pathlib")
_CONFIG_LIBRARIES = ("omegaconf", "easydict", "munch", "yacs", "ml_collections", "types")
_ARRAYS = ("Tensor", "Parameter", "ndarray", "shape")


def is_of_a_value(lookup: Lookup) -> bool:
    """Whether the owner is plain data, which rather has the wrong type than another release."""
    return lookup.package in _VALUE_LIBRARIES or lookup.owner_type in _ARRAYS


def is_of_a_config(lookup: Lookup) -> bool:
    return lookup.package in _CONFIG_LIBRARIES


def other_place(lookup: Lookup) -> str:
    return f"That key is at {codes(lookup.elsewhere)}." if lookup.elsewhere else ""


def lookup_finding(summary: str, evidence: list[str], hint: str, at: Site | None = None) -> Finding:
    return Finding(
        id="failed-lookup",
        severity="cause",
        summary=summary,
        evidence=evidence,
        hint=hint,
        origin=Place(at.file, at.line) if at else None,
    )


def asked_here(case: Case, lookup: Lookup) -> Site | None:
    """The line that spells the name, if it is the user's."""
    return None if lookup.asked_by else case.first_site


def nearest_names(lookup: Lookup, quote: bool = True) -> str:
    names = [code(name) if quote else name for name in lookup.nearest[:2]]
    return f"The nearest {'is' if len(names) == 1 else 'are'} {listed(names)}." if names else ""


def available_names(lookup: Lookup, noun: str, quote: bool = True) -> str:
    names = [code(name) if quote else name for name in lookup.available[:_MAX_NAMED]]
    if not names:
        return ""
    more = lookup.available_count - len(names)
    every = listed([*names, f"{more} more"] if more > 0 else names, _MAX_NAMED + 1)
    return (
        f"Its only {noun} is {every}."
        if lookup.available_count == 1
        else f"Its {noun}s are {every}."
    )


def whose(case: Case, lookup: Lookup) -> str:
    """As in "a `Trainer` of lightning 2.6"."""
    owner = (
        third_party(case, lookup.package)
        if not (is_of_a_value(lookup) or is_of_a_config(lookup))
        else None
    )
    return with_article(lookup.owner_type) + (f" of the installed {owner}" if owner else "")


def past(case: Case, trail: Trail | None, subject: str = "") -> list[str]:
    """Of an owner, which has been described already."""
    if trail is None or not is_explained(trail):
        return []
    began = source(case, trail)
    return [f"{subject or code(trail.name)} {began}." if began else "", *history(case, trail)]


def if_another_version(name: str) -> str:
    return (
        f"Check the name. If the code was written for another version of {name}, install that "
        "one, or look up what has taken its place."
    )
