"""A key that a mapping does not have, and a sequence of another length than is unpacked."""

import re

from ....._records.findings import Finding
from ....._records.origins import Lookup
from ....._values.text import code, listed, with_article
from ....case import Case
from ....provenance.trails import is_explained, root, traced
from ....provenance.versions import third_party
from ....trail_advice import advice
from ....trail_wording import explained
from ....wording import count, quoted
from .phrases import (
    asked_here,
    available_names,
    lookup_finding,
    nearest_names,
    other_place,
    past,
    whose,
)

_SET_BY_TORCHRUN = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_UNSEEN = (
    (r"\\ufeff", "a byte order mark (BOM)", 'Open the file with `encoding="utf-8-sig"`.'),
    (r"\\[nrt]|\\xa0| ", "whitespace", "Call `.strip()` on what is read."),
)


def missing_key(case: Case, lookup: Lookup) -> Finding | None:
    key, owner = lookup.wanted_trail, lookup.owner_trail
    if lookup.owner_type == "environment":
        is_a_ranks = lookup.wanted.strip("'") in _SET_BY_TORCHRUN
        return lookup_finding(
            f"The environment variable {lookup.wanted} is not set.",
            ["`torchrun` sets it, and did not start this process." if is_a_ranks else ""],
            f"{'Start the script with `torchrun`' if is_a_ranks else 'Set it'}, or read it with "
            "`os.environ.get` and a fallback.",
            asked_here(case, lookup),
        )
    is_written = key is None or key.name == key.value
    if not lookup.owner_type and (is_written or not is_explained(key)):
        return None
    wanted = (
        lookup.wanted if not lookup.wanted.startswith(("a ", "an ")) else f"that is {lookup.wanted}"
    )
    is_empty = bool(lookup.owner_type) and not lookup.available_count
    kind = "" if lookup.owner_type in ("dict", "") else f", {whose(case, lookup)},"
    finding = lookup_finding(
        f"{code(lookup.owner)}{kind} has no key {wanted}{': it is empty' * is_empty}.",
        [
            available_names(lookup, "key", quote=False),
            nearest_names(lookup, quote=False),
            *(f"It is one level down, under {name!r}." for name in lookup.inside[:1]),
            "" if lookup.inside else other_place(lookup),
            *([] if is_written else explained(case, key)),
            *past(case, owner),
        ],
        "Ask for one of the keys that it has, or make sure that this one is there by then.",
    )
    blamed = owner if is_empty and is_explained(owner) else key
    if lookup.unimported is not None:
        finding.summary += (
            f" {code(lookup.unimported.file)} would register it, and was never imported."
        )
        finding.evidence.insert(0, f"That is on {quoted(case, lookup.unimported)}.")
        finding.hint = (
            "Import that file before the lookup, such as from its package's `__init__.py`."
        )
    elif unseen := _unseen_difference(lookup):
        finding.summary += f" It differs from {lookup.nearest[0]} only by {unseen[0]}."
        finding.hint = unseen[1]
    elif key is not None and key.type and lookup.key_type not in (None, key.type):
        finding.summary += (
            f" Its keys are of type {lookup.key_type}, and this is of type {key.type}."
        )
        cast = ".item()" if key.type == "Tensor" else f"{lookup.key_type}(...)"
        finding.hint = f"Convert the key with {code(cast)}."
    elif lookup.inside:
        finding.hint = f"Write {code(f'{lookup.owner}[{lookup.inside[0]!r}][{lookup.wanted}]')}."
    elif blamed is not None and root(blamed).kind != "literal" and root(blamed).origin:
        finding.hint = advice(blamed)
    return traced(case, finding, blamed)


def _unseen_difference(lookup: Lookup) -> tuple[str, str] | None:
    """Between the key and the nearest, both as `repr` writes them; and what to do about it."""
    for pattern, what, hint in _UNSEEN:
        cleaned = {re.sub(pattern, "", key) for key in (lookup.wanted, *lookup.nearest[:1])}
        if lookup.nearest and len(cleaned) == 1:
            return what, hint
    return None


def unpacking(case: Case, lookup: Lookup) -> Finding | None:
    trail, amount = lookup.owner_trail, lookup.available_count
    is_shape = lookup.owner_type == "shape"
    if not amount and not is_explained(trail):
        return None
    has = (
        f"has {count(amount, 'dimension' if is_shape else 'item')}" if amount else "has more items"
    )
    maker = third_party(case, lookup.package) if not is_shape else None
    finding = lookup_finding(
        f"{'An item of ' * bool(lookup.inside)}{code(lookup.owner)} {has}, and is unpacked into "
        f"{lookup.wanted}.",
        [
            f"It is {trail.value}." if trail and trail.value.startswith(("[", "(")) else "",
            f"It comes from the installed {maker}." if maker else "",
            f"It is {with_article(lookup.owner_type)}, which unpacks into its keys: "
            f"{listed(lookup.available)}."
            if lookup.available
            else "",
            *(
                explained(case, trail)
                if is_shape
                else past(case, trail, "That item" * bool(lookup.inside))
            ),
        ],
        "Give the tensor the dimensions that this line names, or the other way round."
        if is_shape
        else "Name as many values as it gives.",
    )
    return traced(case, finding, trail if is_explained(trail) else None)
