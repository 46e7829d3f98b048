"""Differences in what a run ran on: packages, hardware, variables and torch's flags."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from packaging.utils import canonicalize_name

from .._records.packages import Package
from .._storage.bundle_data import BundleData
from .._values.text import format_size
from .changes import Change
from .settings import has_torch
from .values import differences

_CORE_PACKAGES = ("torch", "numpy", "triton")
_CLOCK_SPEED = re.compile(r"\s*@?\s*[\d.]+\s*[GM]Hz", re.IGNORECASE)
# Variables that hold a place, or tell one job or process from another.
_NOISY_VARIABLE = re.compile(
    r"(PATH|DIR|HOME|ROOT|FILE|PREFIX|_ENV|ID|RANK|PORT|ADDR|HOSTNAME|RESTART_COUNT)$"
    r"|^(TORCH_TRACE$|KMP_REGISTERED_LIB)"
)
# Variables that follow from a change of another kind: a word in its name, and their prefix.
_FOLLOWERS = (("seed", "PYTHONHASHSEED"), ("seed", "PL_GLOBAL_SEED"), ("determin", "CUBLAS_WORK"))
# torch has several names for one setting. The first that changed speaks for the rest.
_SYNONYMS = (
    ("float32_matmul_precision", "matmul_allow_tf32", "matmul_fp32_precision"),
    ("cudnn_allow_tf32", "cudnn_conv_fp32_precision"),
)
# Totals move a little with the kernel and the firmware.
_MEMORY_TOLERANCE = 0.1


def package_changes(a: BundleData, b: BundleData) -> list[Change]:
    if a.packages is None or b.packages is None:
        return []
    old, new = (
        {canonicalize_name(each.name): _release(each) for each in side.packages}
        for side in (a.packages, b.packages)
    )
    return sorted(
        differences("packages", old, new),
        key=lambda change: (change.name not in _CORE_PACKAGES, change.kind != "changed"),
    )


def _release(package: Package) -> str:
    """The version, with the commit where it came from one. Where it was fetched is noise."""
    commit = re.search(r"@([0-9a-f]{7,})$", package.origin or "")
    # An editable checkout's files are compared as source, and its commit is the project's.
    return package.version + (f" at {commit[1][:12]}" if commit and not package.editable else "")


def flag_changes(a: BundleData, b: BundleData) -> list[Change]:
    # Which flags there are depends on the torch release, so only those on both sides count.
    changes = {change.name: change for change in _in_both("flags", a, b, "flags")}
    for names in _SYNONYMS:
        for name in [name for name in names if name in changes][1:]:
            del changes[name]
    return list(changes.values())


def environment_changes(a: BundleData, b: BundleData, shown: list[Change]) -> list[Change]:
    if a.environment is None or b.environment is None:
        return []
    old, new = _machine(a.environment), _machine(b.environment)
    packages = [change.name for change in shown if change.section == "packages"]
    derived = {"torch", "cuda", "hip"} if "torch" in packages else set()
    if any(name.startswith("nvidia-cudnn") for name in packages):
        derived.add("cudnn")
    if not (has_torch(a) and has_torch(b)):
        derived.add("devices")
    changes = [each for each in differences("environment", old, new) if each.name not in derived]
    changes += _memory_changes(a, b)
    variables = differences("environment", _variables(a), _variables(b))
    changes += [change for change in variables if not _follows(change.name, shown)]
    if not any(re.search("_THREADS$|^cpu_count$", change.name) for change in changes):
        changes += _in_both("environment", a, b, "threads", name="threads")
    return changes


def _group(bundle: BundleData, key: str) -> dict[str, Any]:
    found = (bundle.environment or {}).get(key)
    return found if isinstance(found, dict) else {}


def _in_both(section: str, a: BundleData, b: BundleData, key: str, name: str = "") -> list[Change]:
    found = differences(section, _group(a, key), _group(b, key), name)
    return [change for change in found if change.kind == "changed"]


def _machine(environment: dict[str, Any]) -> dict[str, Any]:
    devices = environment.get("devices")
    names = Counter(
        str(device.get("name"))
        for device in (devices if isinstance(devices, list) else ())
        if isinstance(device, dict)
    )
    versions = ("torch", "cuda", "hip", "cudnn", "python", "platform")
    return {
        "devices": ", ".join(f"{n} x {name}" for name, n in sorted(names.items())) or "none in use",
        **{key: environment.get(key) for key in versions},
        "cpu": _CLOCK_SPEED.sub("", str(environment.get("cpu"))),
        "cpu_count": environment.get("cpu_count"),
    }


def _memory_changes(a: BundleData, b: BundleData) -> Iterator[Change]:
    old, new = (
        memory.get("limit") or memory.get("total")
        for memory in (_group(a, "memory"), _group(b, "memory"))
    )
    if not (isinstance(old, int) and isinstance(new, int) and min(old, new) > 0):
        return
    if max(old, new) < 2**63 and abs(old - new) > _MEMORY_TOLERANCE * max(old, new):
        yield Change("environment", "memory", format_size(old), format_size(new))


def _variables(bundle: BundleData) -> dict[str, Any]:
    variables = {}
    for name, value in _group(bundle, "variables").items():
        text = str(value)
        if name.endswith("_VISIBLE_DEVICES") and text not in ("all", "none", "-1"):
            # Which devices a job was given is an id; how many is a setting.
            variables[name] = f"{len([part for part in text.split(',') if part])} listed"
        elif name == "LD_PRELOAD":
            variables[name] = re.sub(r"[^:\s]*/", "", text)
        elif not (_NOISY_VARIABLE.search(name) or text.startswith(("/", "~/"))):
            variables[name] = text
    return variables


def _follows(variable: str, shown: list[Change]) -> bool:
    causes = [cause for cause, start in _FOLLOWERS if variable.startswith(start)]
    return any(cause in change.name.lower() for cause in causes for change in shown)
