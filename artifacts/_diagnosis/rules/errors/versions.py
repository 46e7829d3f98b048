"""Code that was written for another release of a library, or of Python."""

import re
from dataclasses import replace

from ...._records.findings import Finding
from ...._records.origins import Trail
from ...._records.site import Site
from ...._values.text import code, listed
from ...case import Case
from ...knowledge.tables import Change
from ...provenance.source import find_nodes
from ...provenance.trails import is_explained, located, traced
from ...provenance.versions import KnownChange, Library, known_change, third_party
from ...raised import REFUSED_CLASS, error_message, error_says
from ...trail_wording import source, told
from ...version_wording import against_the_project, install_as_pinned
from ...wording import otherwise, quoted
from ..rule import Rule
from . import files, modules
from .lookups import rule as lookups
from .lookups.phrases import is_of_a_config, is_of_a_value


def find(case: Case) -> list[Finding]:
    if files.is_damaged(case):
        return []
    known = known_change(case)
    if known is not None:
        return [_known(case, known)]
    library = _lacking_library(case)
    plain = lookups.find(case) or modules.find(case)
    if library is None or library.unmet_pin is None or not plain:
        return []
    return [_against_the_pin(case, library, plain[0])]


def _known(case: Case, known: KnownChange) -> Finding:
    change, library, lookup = known.change, known.library, case.origins.lookup
    asking = lookup or case.origins.module
    asker = third_party(case, asking.asked_by) if asking and change.kind != "meaning" else None
    asker = asker if asker != library else None
    given = lookup.wanted_trail if lookup and is_explained(lookup.wanted_trail) else None
    given = given or next((one for one in case.origins.suspects if one.suspicion == "quoted"), None)
    read = case.origins.file.file if case.origins.file else None
    refused = error_says(case, REFUSED_CLASS)
    finding = Finding(
        id="version-change",
        severity="cause",
        module=case.failing_module,
        summary=_summary(known),
        evidence=[
            against_the_project(case, library),
            f"It is {asker} that uses it, so those two do not go together." if asker else "",
            f"{code(lookup.wanted)} {_arrives(given.name)}: it {source(case, given)}."
            if lookup and given and given.steps and given.name != lookup.wanted
            else "",
            told(case, given) if given and given.suspicion == "quoted" else "",
            f"The file is {code(read.path)}." if read and change.error == "UnpicklingError" else "",
            f"It holds the class {code(refused[1])}." if refused else "",
            f"It fails on {quoted(case, case.first_site)}." if case.first_site else "",
        ],
        hint=f"Upgrade {asker.name}, or install {library.name} below {change.since or 'this'}."
        if asker
        else f"{change.instead} {otherwise(install_as_pinned(library))}".strip(),
    )
    if change.kind == "meaning":
        typed = [one for one in case.origins.suspects if one.suspicion == "type" and one.steps]
        finding.evidence[:0] = [told(case, one) for one in typed[:1]]
        finding.evidence.append(_values_there(case, besides=typed[:1]))
        return located(case, finding, _written_the_old_way(case, change))
    return traced(case, finding, given)


def _values_there(case: Case, besides: list[Trail]) -> str:
    parts = case.origins.expression.parts if case.origins.expression else []
    named = {trail.name for trail in besides}
    values = [f"{code(one.code)} is {one.value}" for one in parts if one.code not in named]
    return f"There, {listed(values[:3])}." if values else ""


def _written_the_old_way(case: Case, change: Change) -> Site | None:
    """The failing statement if it is the old idiom, else the hook that the error names."""
    frames = case.errors[-1].frames
    if change.code or (frames and frames[-1].user):
        return case.first_site
    words = set(re.findall(r"\w+_\w+", (re.search(change.message, error_message(case)) or [""])[0]))
    hooks = [site for _, site in find_nodes(case, lambda node: getattr(node, "name", "") in words)]
    return hooks[0] if len(hooks) == 1 else None


def _arrives(name: str) -> str:
    return f"is passed in {code(name)}" if name.startswith("**") else f"is {code(name)}"


def _summary(known: KnownChange) -> str:
    change, library = known.change, known.library
    if change.kind == "meaning":
        return f"{change.says} The installed version is {library}."
    when = f"was removed in {library.name} {change.since}" if change.since else "has been removed"
    if change.kind == "keyword":
        function, _, keyword = known.name.partition(".")
        return f"The keyword {code(keyword)} of {code(function)} {when}; {library} is installed."
    return f"{code(known.name.removeprefix('builtins.'))} {when}; {library} is installed."


def _lacking_library(case: Case) -> Library | None:
    """The library whose interface is not what the code takes it to be."""
    lookup, module = case.origins.lookup, case.origins.module
    if module is not None:
        is_inside = module.state in ("no-submodule", "not-a-package")
        return third_party(case, module.name.partition(".")[0]) if is_inside else None
    if (
        lookup is None
        or lookup.shadowed_by
        or lookup.skipped
        or is_of_a_value(lookup)
        or is_of_a_config(lookup)
    ):
        return None
    found = (third_party(case, package) for package in (lookup.package, lookup.asked_by))
    return next((library for library in found if library and library.unmet_pin), None)


def _against_the_pin(case: Case, library: Library, plain: Finding) -> Finding:
    """Another version than the pinned one is evidence, but the code may also just be wrong."""
    mismatch = against_the_project(case, library)
    return replace(
        plain,
        id="version-change",
        summary=f"{mismatch} {plain.summary}",
        evidence=[line for line in plain.evidence if line != mismatch],
        hint=f"{install_as_pinned(library)} If that fails too, the code is wrong for both.",
        origin=None,
    )


RULE = Rule(ids=("version-change",), group="errors", find=find)
