"""Differences in the state of parameters and buffers."""

from collections.abc import Iterator
from typing import Any

from .._records.parameters import Parameter, Parameters
from .._storage.bundle_data import BundleData
from .changes import ABSENT, Change
from .values import differences

# These say how far the run got: gradients come and go within a step, a bias is all zero until the
# first update, and a lazy layer is lazy until its first call.
_PASSING = frozenset({"no-gradient", "gradient-nan", "gradient-inf", "all-zero", "lazy"})
_ABOUT_OPTIMIZER = frozenset({"not-in-optimizer", "not-in-model"})


def parameter_changes(a: BundleData, b: BundleData, *, structure: bool) -> Iterator[Change]:
    """Tensors that changed alike make one change. `structure` adds shapes, dtypes and presence."""
    if a.parameters is None or b.parameters is None:
        return
    # A run may fail before it has made its optimizer.
    have_optimizers = a.parameters.optimizers and b.parameters.optimizers
    ignored = _PASSING if have_optimizers else _PASSING | _ABOUT_OPTIMIZER
    old, new = ({row.name: row for row in side.parameters} for side in (a.parameters, b.parameters))
    groups: dict[tuple[str, Any, Any], list[str]] = {}
    for name in {**old, **new}:
        if name in old and name in new:
            pairs = _aspects(old[name], new[name], ignored, structure)
        elif structure and old and new:
            before, after = ("present" if name in side else ABSENT for side in (old, new))
            pairs = [("presence", before, after)]
        else:
            continue
        for aspect, before, after in pairs:
            if before != after:
                groups.setdefault((aspect, before, after), []).append(name)
    for (aspect, before, after), names in groups.items():
        subject = names[0] if len(names) == 1 else f"{len(names):,} tensors"
        yield Change("parameters", f"{aspect} of {subject}", before, after, tensors=tuple(names))
    yield from differences("parameters", _added(a.parameters), _added(b.parameters))


def _aspects(
    old: Parameter, new: Parameter, ignored: frozenset[str], structure: bool
) -> list[tuple[str, Any, Any]]:
    def status(tensor: Parameter) -> str:
        return ", ".join(word for word in tensor.status if word not in ignored)

    def device_type(tensor: Parameter) -> str:
        return (tensor.device or "").partition(":")[0]

    aspects = [("status", status(old), status(new))]
    if structure and "lazy" not in (*old.status, *new.status):
        aspects += [
            ("shape", str(old.shape), str(new.shape)),
            ("dtype", old.dtype or "", new.dtype or ""),
            ("device", device_type(old), device_type(new)),
        ]
    return aspects


def _added(section: Parameters) -> dict[str, str]:
    statuses: dict[str, list[str]] = {}
    for entry in section.added:
        statuses.setdefault(f"added status of {entry.name}", []).append(entry.status)
    return {name: ", ".join(given) for name, given in statuses.items()}
