"""A name that a module or a scope does not have."""

from dataclasses import replace

from ....._records.findings import Finding
from ....._records.origins import Lookup
from ....._records.site import Place
from ....._values.text import code, codes
from ....case import Case
from ....provenance.versions import library, third_party
from ....trail_wording import explained
from ....wording import quoted
from .phrases import (
    asked_here,
    available_names,
    if_another_version,
    lookup_finding,
    nearest_names,
)


def missing_in_module(case: Case, lookup: Lookup) -> Finding:
    name = code(lookup.full_names[0].rpartition(".")[0] if lookup.full_names else lookup.owner)
    wanted, owner = code(lookup.wanted), library(case, lookup.package)
    if lookup.shadowed_by:
        finding = lookup_finding(
            f"{name} is the project's own {code(lookup.shadowed_by)}, which shadows the library "
            f"of that name and has no {wanted}.",
            [],
            "Rename the project's file.",
        )
        edits = [edit.origin for edit in lookup.path_edits]
        finding.evidence = [
            f"Its folder is put on `sys.path` on line {at.line}." for at in edits if at
        ]
        return replace(finding, origin=edits[0] if edits else Place(lookup.shadowed_by))
    if lookup.is_circular:
        files = list(dict.fromkeys(frame.file for frame in reversed(case.user_frames)))
        return lookup_finding(
            f"{name} is still being imported, and has not got to {wanted} yet: the import is "
            "circular.",
            [f"It goes through {codes(files, 6)}." if len(files) > 1 else ""],
            "Move one of the imports into the function that needs it.",
            asked_here(case, lookup),
        )
    if lookup.inside:
        return lookup_finding(
            f"{wanted} is a submodule of {name}, and nothing has imported it.",
            [],
            f"Add {code(f'import {lookup.full_names[0]}')}.",
            asked_here(case, lookup),
        )
    asker = third_party(case, lookup.asked_by)
    return lookup_finding(
        f"{name}{f' of the installed {owner}' if owner else ''} has no {wanted}.",
        [
            nearest_names(lookup),
            *explained(case, lookup.wanted_trail),
            f"It is {asker} that asks for it." if asker and asker != owner else "",
            "" if lookup.package else available_names(lookup, "name"),
        ],
        if_another_version(owner.name) if owner else "Use one of its names, or define this one.",
        None if lookup.package else asked_here(case, lookup),
    )


def missing_variable(case: Case, lookup: Lookup) -> Finding | None:
    wanted = code(lookup.wanted)
    if lookup.skipped:
        is_local = bool(lookup.inside) and lookup.skipped[0].reason == "later"
        local = f"{code(lookup.owner)} assigns it, so the global of that name is hidden there."
        return lookup_finding(f"{wanted} has not been given a value yet.", [local * is_local], "")
    if lookup.asked_by or case.errors[-1].type != "NameError":
        return None
    failed = [one for one in case.touched.failed_imports if one.name == lookup.wanted]
    return lookup_finding(
        f"Nothing that has run defines or imports {wanted} where it is used.",
        [
            nearest_names(lookup),
            *(f"Its import failed on {quoted(case, one.site)}." for one in failed[-1:]),
        ],
        "Import or define it, or correct the name.",
        case.first_site,
    )
