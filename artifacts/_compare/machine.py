"""Differences in what a run ran on: packages, hardware, variables and torch's flags."""

import re
from collections import Counter
from collections.abc import Iterator

from packaging.utils import canonicalize_name

from .._records.convert import to_plain
from .._records.environment import Environment, HostMemory
from .._records.packages import Package
from .._storage.bundle_data import BundleData
from .._values.config.labels import words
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
        {canonicalize_name(package.name): _release(package) for package in side.packages}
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
    if a.environment is None or b.environment is None:
        return []
    # Which flags there are depends on the torch release, so only those on both sides count.
    found = _in_both(differences("flags", a.environment.flags, b.environment.flags))
    changes = {change.name: change for change in found}
    for names in _SYNONYMS:
        for name in [name for name in names if name in changes][1:]:
            del changes[name]
    return list(changes.values())


def environment_changes(a: BundleData, b: BundleData, shown: list[Change]) -> list[Change]:
    if a.environment is None or b.environment is None:
        return []
    old, new = a.environment, b.environment
    packages = [change.name for change in shown if change.section == "packages"]
    derived = {"torch", "cuda", "hip"} if "torch" in packages else set()
    if any(name.startswith("nvidia-cudnn") for name in packages):
        derived.add("cudnn")
    if not (has_torch(a) and has_torch(b)):
        derived.add("devices")
    machine = differences("environment", _machine(old), _machine(new))
    changes = [change for change in machine if change.name not in derived]
    changes += _memory_changes(old.memory, new.memory)
    variables = differences("environment", _variables(old), _variables(new))
    changes += [
        change
        for change in variables
        if not _follows(change.name, shown) and not _may_be_unreached(change, a, b)
    ]
    if not any(re.search("_THREADS$|^cpu_count$", change.name) for change in changes):
        threads = to_plain(old.threads), to_plain(new.threads)
        changes += _in_both(differences("environment", *threads, "threads"))
    return changes


def _in_both(changes: Iterator[Change]) -> list[Change]:
    return [change for change in changes if change.kind == "changed"]


def _machine(environment: Environment) -> dict[str, object]:
    """By the names that the differences get."""
    names = Counter(device.name for device in environment.devices)
    return {
        "devices": ", ".join(f"{n} x {name}" for name, n in sorted(names.items())) or "none in use",
        "torch": environment.torch,
        "cuda": environment.cuda,
        "hip": environment.hip,
        "cudnn": environment.cudnn,
        "python": environment.python,
        "platform": environment.platform,
        "cpu": _CLOCK_SPEED.sub("", str(environment.cpu)),
        "cpu_count": environment.cpu_count,
    }


def _memory_changes(a: HostMemory, b: HostMemory) -> Iterator[Change]:
    old, new = (memory.limit or memory.total or 0 for memory in (a, b))
    least, most = sorted((old, new))
    if least > 0 and most < 2**63 and most - least > _MEMORY_TOLERANCE * most:
        yield Change("environment", "memory", format_size(old), format_size(new))


def _variables(environment: Environment) -> dict[str, str]:
    variables = {}
    for name, value in environment.variables.items():
        text = str(value)
        if name.endswith("_VISIBLE_DEVICES") and text not in ("all", "none", "-1"):
            # Which devices a job was given is an id; how many is a setting.
            variables[name] = f"{len([part for part in text.split(',') if part])} listed"
        elif name == "LD_PRELOAD":
            variables[name] = re.sub(r"[^:\s]*/", "", text)
        elif not (_NOISY_VARIABLE.search(name) or text.startswith(("/", "~/"))):
            variables[name] = text
    return variables


def _may_be_unreached(change: Change, a: BundleData, b: BundleData) -> bool:
    """A variable is recorded once a file names it, and a run that stops early imports less."""
    has, lacks = (b, a) if change.kind == "added" else (a, b)
    if change.kind == "changed" or not (has.source and change.name in has.source.variables):
        return False
    paths = {file.path for file in lacks.source.files} if lacks.source else set()
    return not (lacks.files_read and paths >= {file.path for file in has.source.files})


def _follows(variable: str, shown: list[Change]) -> bool:
    if any(
        change.section == "config" and words(change.name) == words(variable) for change in shown
    ):
        return True
    causes = [cause for cause, start in _FOLLOWERS if variable.startswith(start)]
    return any(cause in change.name.lower() for cause in causes for change in shown)
