"""An attribute that an object does not have."""

from dataclasses import replace

from ....._records.findings import Finding
from ....._records.origins import Lookup
from ....._values.text import code
from ....case import Case
from ....provenance.trails import first_site, is_explained, located, traced
from ....provenance.versions import third_party
from ....trail_advice import advice
from ....trail_wording import explained
from ....wording import quoted
from .phrases import (
    asked_here,
    available_names,
    if_another_version,
    is_of_a_config,
    is_of_a_value,
    lookup_finding,
    nearest_names,
    other_place,
    past,
    whose,
)

_OF_MODELS = ("to", "cuda", "cpu", "eval", "train", "half", "float", "parameters", "state_dict")


def missing_attribute(case: Case, lookup: Lookup) -> Finding | None:
    if lookup.set_by_init:
        return _not_initialised(case, lookup)
    if lookup.owner_type == "Namespace" and lookup.package == "argparse":
        return _undeclared_flag(case, lookup)
    owner, wanted = lookup.owner_trail, code(lookup.wanted)
    if is_of_a_config(lookup):
        return _missing_setting(case, lookup)
    if _is_a_state_dict(lookup) and owner is not None and owner.file is not None:
        summary = f"{code(owner.file.path)} holds a dict, such as a state dict, and not a model."
        hint = "Build the model, and pass the weights to its `load_state_dict`."
        return located(case, lookup_finding(summary, past(case, owner), hint), first_site(owner))
    was_to_be_replaced = owner is not None and bool(owner.skipped)
    is_mistaken = is_of_a_value(lookup) or was_to_be_replaced
    who = f"{code(lookup.owner)} is {whose(case, lookup)}, which"
    if asker := third_party(case, lookup.asked_by):
        who = f"{asker} was given {whose(case, lookup)}, which"
    finding = lookup_finding(
        f"{who} has no attribute {wanted}.",
        [
            *(f"Its {code(name)} has one." for name in lookup.inside[:1]),
            "" if was_to_be_replaced else nearest_names(lookup),
            *explained(case, lookup.wanted_trail),
            *past(case, owner),
            "" if is_of_a_value(lookup) else available_names(lookup, "attribute"),
        ],
        "Use one of the names that it has, or set this one first.",
        None if third_party(case, lookup.package) else asked_here(case, lookup),
    )
    if lookup.wanted_trail is not None and is_explained(lookup.wanted_trail):
        return traced(case, replace(finding, hint=advice(lookup.wanted_trail)), lookup.wanted_trail)
    if lookup.inside:
        finding.hint = f"Write {code(f'{lookup.owner}.{lookup.inside[0]}.{lookup.wanted}')}."
        return finding
    if lookup.wanted == "module" and not is_of_a_value(lookup):
        finding.summary += " It is not wrapped in DataParallel or DistributedDataParallel."
        finding.hint = (
            f"Write {code(f'getattr({lookup.owner}, {lookup.wanted!r}, {lookup.owner})')}."
        )
        return finding
    if lookup.nearest and not was_to_be_replaced and not asker:
        finding.hint = "Check the name against the nearest, and that this is the object meant."
    elif is_mistaken or asker:
        finding.hint = (
            f"Pass the kind of object that has {wanted}, or treat this one as what it is."
        )
        finding = traced(case, finding, owner if is_explained(owner) else None)
    elif owner_library := third_party(case, lookup.package):
        finding.hint = if_another_version(owner_library.name)
    return finding


def _is_a_state_dict(lookup: Lookup) -> bool:
    is_loaded = lookup.owner_trail is not None and lookup.owner_trail.kind == "file"
    return (
        is_loaded and lookup.owner_type in ("dict", "OrderedDict") and lookup.wanted in _OF_MODELS
    )


def _missing_setting(case: Case, lookup: Lookup) -> Finding:
    return lookup_finding(
        f"{code(lookup.owner)} has no key {code(lookup.wanted)}.",
        [
            other_place(lookup),
            nearest_names(lookup),
            available_names(lookup, "key"),
            *past(case, lookup.owner_trail),
        ],
        "Read it from where the config has it, or add it to the config.",
        asked_here(case, lookup),
    )


def _not_initialised(case: Case, lookup: Lookup) -> Finding:
    kind, wanted, site = code(lookup.owner_type), code(lookup.wanted), lookup.unpickled_on
    lacks = f"This {kind} has no {wanted}, which {code(f'{lookup.set_by_init}.__init__')} sets"
    if site is None:
        return lookup_finding(
            f"{lacks}: that has not run for this object.",
            past(case, lookup.owner_trail),
            "Call `super().__init__()` first in the subclass. An unpickled object skips it too.",
        )
    owner = third_party(case, lookup.package)
    file = f" from {code(lookup.unpickled_from)}" if lookup.unpickled_from else ""
    finding = lookup_finding(
        f"{lacks}{f' in the installed {owner}' if owner else ''}. It was unpickled{file}, which "
        "skips `__init__`, so it was saved by another version of the class.",
        [f"It is loaded on {quoted(case, site)}."],
        "Build the model anew and load the old object's `state_dict()` into it; save state "
        "dicts, not whole objects.",
    )
    return located(case, finding, site)


def _undeclared_flag(case: Case, lookup: Lookup) -> Finding:
    near = ""
    if lookup.defined_on is not None:
        near = (
            f"The nearest is {code(lookup.nearest[0])}, from the option {code(lookup.signature)} "
            f"on {quoted(case, lookup.defined_on)}."
        )
    return lookup_finding(
        f"{code(lookup.owner)} has no {code(lookup.wanted)}: its parser has no such option.",
        [
            near or nearest_names(lookup),
            available_names(lookup, "attribute"),
            *past(case, lookup.owner_trail),
        ],
        "Use the name that the parser gives, or add the option with `add_argument`.",
        asked_here(case, lookup),
    )
