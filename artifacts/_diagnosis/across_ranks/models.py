"""Models that differ between the ranks that DDP is to keep alike."""

from __future__ import annotations

import ast
import re
from collections.abc import Hashable
from dataclasses import replace
from itertools import zip_longest

from ..._records.collectives import Collective, Collectives, WrappedParameter
from ..._records.findings import Finding
from ..._records.site import Site
from ..._storage.bundle_data import BundleData
from ..._storage.ranks.rank_bundles import RankBundle
from ..._storage.ranks.runs import Round
from ..._values.text import code, codes, format_shape
from ..provenance.freezing import requires_grad_sites
from ..provenance.source import assigned_where, assignments
from .alignment import Lane, align, records_of
from .phrases import Teller, cause, who

_WRAPPING = ("model-check", "weights")
_HINT = (
    "Build the same model on every rank: work out sizes such as a vocabulary from all the data, "
    "or on one rank, and broadcast them."
)
# Without a supervisor, the models are read from `parameters`, which is slow.
_MOST_READ = 8

_Model = list[WrappedParameter]


def find(teller: Teller, round_: Round) -> Finding | None:
    records, bundles = records_of(round_), {bundle.rank: bundle for bundle in round_.ranks}
    was_noticed = any(bundle.info.symptom == "out-of-step" for bundle in round_.ranks)
    for alignment in align(round_):
        calls = ((lane, _stopped_by(lane, was_noticed=was_noticed)) for lane in alignment.lanes)
        stopped = [(lane, call) for lane, call in calls if call is not None]
        first = round_.first_failure.bundle
        if first.failed_by_itself:
            stopped = [(lane, call) for lane, call in stopped if first.rank in lane.ranks]
        if not stopped:
            continue
        lane, call = stopped[0]
        stack = lane.stack_at(call.number)
        # A rank that has not come to this call holds another model, or none.
        there = [one for one in alignment.lanes if stack in map(one.stack_at, one.calls)]
        ranks = sorted(rank for one in there for rank in one.ranks)
        kinds = _kinds([(bundles[rank], records[rank]) for rank in ranks])
        if len(kinds) > 1:
            return _finding(teller, kinds[0], kinds[1], stack[-1] if stack else None)
    return None


def _stopped_by(lane: Lane, *, was_noticed: bool) -> Collective | None:
    """The call with which DDP took the model, if that or the first step did not get through."""
    wrapping = [call for call in lane.calls.values() if call.purpose in _WRAPPING]
    if pending := [call for call in wrapping if call.completed is False]:
        return pending[0]
    # DDP checks neither dtypes nor buffers, so the backend meets those later.
    is_in_ddp = any(call.purpose and call.completed is False for call in lane.calls.values())
    if wrapping and lane.record.wrapped and is_in_ddp and was_noticed:
        return wrapping[-1]
    return None


def _kinds(ranks: list[tuple[RankBundle, Collectives]]) -> list[tuple[_Model, list[int]]]:
    """The different models, each with the ranks that have it."""
    kinds: dict[Hashable, tuple[_Model, list[int]]] = {}
    keys: dict[int, Hashable] = {}
    for index, (bundle, record) in enumerate(ranks):
        if record.wrapped and id(record) in keys:
            kinds[keys[id(record)]][1].append(bundle.rank)
        elif model := record.wrapped or (_found_model(bundle) if index < _MOST_READ else []):
            key = keys[id(record)] = tuple(map(_form, model))
            kinds.setdefault(key, (model, []))[1].append(bundle.rank)
    return list(kinds.values())


def _found_model(bundle: RankBundle) -> _Model:
    listed = BundleData(bundle.reader).parameters
    return [
        WrappedParameter(
            one.name,
            [size or 0 for size in one.shape or ()],
            one.dtype or "",
            "frozen" if "frozen" in one.status else "trainable",
        )
        for one in (listed.parameters if listed else ())
        if one.kind == "parameter" and "not-in-model" not in one.status
    ]


def _form(weight: WrappedParameter | None) -> Hashable:
    """DDP pairs the ranks' tensors by their order, not by their names."""
    return weight and (tuple(weight.shape), weight.dtype, weight.kind)


def _finding(
    teller: Teller, one: tuple[_Model, list[int]], other: tuple[_Model, list[int]], at: Site | None
) -> Finding:
    (ours, a), (theirs, b) = one, other
    named = {weight.name: weight for weight in theirs}
    changed = [(w, named[w.name]) for w in ours if _form(named.get(w.name, w)) != _form(w)]
    names = {weight.name for weight in ours}
    lone = [(weight, a, b) for weight in ours if weight.name not in named]
    lone += [(weight, b, a) for weight in theirs if weight.name not in names]
    evidence = []
    if changed:
        weight, twin = changed[0]
        difference = f"{code(weight.name)} {_contrast(weight, twin, who(a), who(b))}"
        if changed[1:]:
            evidence.append(f"also different: {codes(w.name for w, _ in changed[1:])}.")
    elif lone:
        weight, having, lacking = lone[0]
        difference = (
            f"{who(having)} has {code(weight.name)} of shape {format_shape(weight.shape)}, "
        )
        difference += f"and {who(lacking)} does not"
        if lone[1:]:
            evidence.append(f"also on one side only: {codes(w.name for w, *_ in lone[1:])}.")
    else:
        weight, twin = next(p for p in zip_longest(ours, theirs) if _form(p[0]) != _form(p[1]))
        difference = f"the parameters are in a different order, with {code(weight.name)} on "
        difference += f"{who(a)} where {who(b)} has {code(twin.name)}"
    counts = [sum(w.kind == "trainable" for w in model) for model in (ours, theirs)]
    if counts[0] != counts[1]:
        difference += f". The number of trainable parameters is {counts[0]:,} on {who(a)} and "
        difference += f"{counts[1]:,} on {who(b)}"
    is_frozen_apart = bool(changed) and weight.shape == twin.shape and weight.kind != twin.kind
    if built := _frozen_at(teller) if is_frozen_apart else None:
        evidence.insert(0, f"`requires_grad` is set on {teller.line(built)}.")
    elif built := None if is_frozen_apart else _built(teller, weight.name, at):
        evidence.insert(0, f"it is built on {teller.line(built)}.")
    if at is not None:
        evidence.append(f"DDP is given the model on {teller.line(at)}.")
    summary = f"the ranks built different models: {difference}."
    hint = "Freeze the same parameters on every rank." if is_frozen_apart else _HINT
    if changed and weight.shape == twin.shape and weight.dtype != twin.dtype:
        hint = "Cast the model to the same dtype on every rank."
    found = cause("models-differ", summary, evidence, hint, built or at)
    return replace(found, module=weight.name.rpartition(".")[0] or None)


def _contrast(one: WrappedParameter, other: WrappedParameter, a: str, b: str) -> str:
    if one.shape != other.shape:
        return f"has shape {format_shape(one.shape)} on {a} and {format_shape(other.shape)} on {b}"
    if one.dtype != other.dtype:
        return f"is {one.dtype} on {a} and {other.dtype} on {b}"
    return f"is {one.kind} on {a} and {other.kind} on {b}"


def _frozen_at(teller: Teller) -> Site | None:
    """The one line that sets `requires_grad`."""
    sites = set(requires_grad_sites(teller.case))
    return sites.pop() if len(sites) == 1 else None


def _built(teller: Teller, name: str, wrapped_at: Site | None) -> Site | None:
    """The one line that sets the layer's attribute, else the one that makes the whole model."""
    parts = [part for part in name.split(".") if not re.fullmatch(r"\d+|(weight|bias)\w*", part)]
    if parts and len(sites := assignments(teller.case, f".{parts[-1]}")) == 1:
        return sites[0]
    node = teller.control.node_at(wrapped_at) if wrapped_at else None
    call = next((n for n in ast.walk(node) if isinstance(n, ast.Call)), None) if node else None
    if call is None or not call.args or not isinstance(call.args[0], ast.Name):
        return None
    origin = assigned_where(teller.case, call.args[0].id, wrapped_at)
    return origin.site if origin else None
