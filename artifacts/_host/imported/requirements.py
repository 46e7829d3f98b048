"""requirements-imported.txt: few lines, each of which installs on a machine without a GPU."""

import platform
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from ..._records.packages import ImportedPackage, Packages, Use
from ..._storage.manifest import PRODUCER
from ..._values.text import one_line
from ..installed import InstalledPackage

# These decide a run's numbers, and wherever they came from, PyPI has a build for a laptop.
_ALWAYS_PINNED = ("numpy", "torch", "torchaudio", "torchvision")
_ACCELERATOR_ONLY = re.compile(
    r"""(nvidia|cuda|cupy|cudf|cuml|tensorrt|flash-attn|flashinfer|transformer-engine)(-.*)?
    | (pytorch-)?triton(-.*)? | .*-(cu\d+|cuda\d*x?|gpu|rocm|xpu)(-.*)?
    | apex | causal-conv1d | deepspeed | mamba-ssm | pycuda | sageattention | vllm | xformers
    | torch-(npu|tensorrt|xla) | libtpu | (habana|intel-extension-for|mkl)-.*""",
    re.VERBOSE,
)
_PLATFORM_WHEEL = re.compile(r"(?<!-none-any)\.whl$")
_HEADINGS: dict[Use, str] = {
    "traceback": "On the traceback",
    "code": "Imported by the run's code",
    "library": "Imported by a library",
    "dependency": "Required by another package",
}


def choose_requirements(
    uses: dict[str, ImportedPackage],
    installed: list[InstalledPackage],
    redact: Callable[[str], str],
) -> list[ImportedPackage]:
    """Gives each package its line, or its reason for none, unless another brings it along."""
    graph = _Dependencies(installed)
    used = {key: entry for key, entry in uses.items() if entry.use != "unused"}
    for key, entry in used.items():
        entry.requirement, entry.note = _portable(graph.packages[key], graph)
        if entry.requirement and redact(entry.requirement) != entry.requirement:
            entry.requirement, entry.note = None, "a part of its line is redacted"
    needs = {key: graph.all_of(key) for key, entry in used.items() if entry.requirement}
    for key, entry in used.items():
        # Of two that require each other, neither is left to the other.
        needed_by = [other for other in needs if key in needs[other]]
        is_brought = any(other not in needs.get(key, ()) for other in needed_by)
        if entry.use == "library" and is_brought:
            entry.use = "dependency"
        if clash := graph.clash(key, {*needs, *(one for all_ in needs.values() for one in all_)}):
            entry.requirement = None
            entry.note = f"{clash}; to match the run, install it afterwards with --no-deps"
        elif entry.use == "dependency" and not _must_be_pinned(graph.packages[key]):
            entry.requirement = entry.note = None
    return [entry for key, entry in uses.items() if key != PRODUCER or entry.use != "library"]


def _must_be_pinned(package: InstalledPackage) -> bool:
    """Left to itself, pip would take a release in place of a fork."""
    return package.key in _ALWAYS_PINNED or package.origin is not None


def requirements_text(record: Packages) -> str:
    lines = [
        f"# The packages that the run imported, on Python {platform.python_version()}.",
        "# pip chooses what they require; requirements.txt has all that was installed.",
    ]
    if not record.imports_are_complete:
        lines.append("# Not all of the run's imports were seen, so any in its source count.")
    for use, heading in _HEADINGS.items():
        entries = [line for entry in record.imported if entry.use == use for line in _lines(entry)]
        lines += ["", f"# {heading}", *entries] if entries else []
    if unused := [f"# {_release(entry)}" for entry in record.imported if entry.use == "unused"]:
        lines += ["", "# Named in the source, by an import that the run did not reach", *unused]
    return "".join(f"{one_line(line)}\n" for line in lines)


def _lines(entry: ImportedPackage) -> list[str]:
    if entry.requirement is None:
        return [f"# Left out: {_release(entry)} ({entry.note})"] if entry.note else []
    return [*([f"# {entry.name}: {entry.note}"] if entry.note else []), entry.requirement]


def _release(package: ImportedPackage | InstalledPackage) -> str:
    return f"{package.name}=={package.version.partition('+')[0]}"


def _portable(package: InstalledPackage, graph: "_Dependencies") -> tuple[str | None, str | None]:
    """A requirement if there can be one, and a note."""
    origin = package.origin or ""
    if package.key == PRODUCER:
        return None, "it wrote this bundle, and is not on PyPI"
    if package.key in _ALWAYS_PINNED:
        return _from_an_index(package)
    if any(map(_ACCELERATOR_ONLY.fullmatch, (package.key, *graph.on_every_platform(package.key)))):
        return None, "it is built for an accelerator"
    if package.editable:
        remote = "" if "file:" in origin else f" of {origin}"
        return None, f"an editable checkout{remote}"
    # Its name may be a stranger's on PyPI.
    if "file:" in origin:
        return None, "installed from a local file or folder"
    if not origin or _PLATFORM_WHEEL.search(origin):
        return _from_an_index(package)
    inside = f"#subdirectory={package.subdirectory}" if package.subdirectory else ""
    if not re.match(r"(\w+\+)?https?://", origin):
        return None, f"it takes a login to install from {origin}{inside}"
    return f"{package.name} @ {origin}{inside}", None


def _from_an_index(package: InstalledPackage) -> tuple[str | None, str | None]:
    try:
        version = Version(package.version)
    except InvalidVersion:
        return None, "pip does not accept that version"
    if version.is_devrelease or (version.is_prerelease and version.local):
        note = f"the run had {version.public}, which is no release"
        return f"{package.name}<={version.base_version}", note
    return _release(package), version.local and f"the run had its {version.local} build"


class _Dependencies:
    """What the installed packages require on this machine, without extras."""

    def __init__(self, installed: list[InstalledPackage]) -> None:
        self.packages = {package.key: package for package in installed}
        self._of = cache(self._read)

    def all_of(self, key: str) -> set[str]:
        found = [key]
        for one in found:
            found += [other for other in self._of(one) if other not in found]
        return set(found[1:])

    def on_every_platform(self, key: str) -> list[str]:
        return [name for name, wanted in self._of(key).items() if wanted.marker is None]

    def clash(self, key: str, others: Iterable[str]) -> str | None:
        """pip refuses a file that pins what another of its packages rules out."""
        for other in sorted(others):
            if (wanted := self._of(other).get(key)) is not None:
                with suppress(InvalidVersion):
                    version = Version(self.packages[key].version)
                    if not wanted.specifier.contains(version, prereleases=True):
                        return f"{self.packages[other].name} requires {wanted.specifier}"
        return None

    def _read(self, key: str) -> dict[str, Requirement]:
        metadata = self.packages[key].read("METADATA") if key in self.packages else ""
        found: dict[str, Requirement] = {}
        for line in re.findall(r"(?m)^Requires-Dist: (.+)", metadata.partition("\n\n")[0]):
            # Most lines of a large package are for its extras, and parsing them takes time.
            if not re.search(r";.*\bextra\b", line):
                with suppress(ValueError):
                    wanted = Requirement(line)
                    if wanted.marker is None or wanted.marker.evaluate():
                        found[canonicalize_name(wanted.name)] = wanted
        return found
