"""The versions that bear on a failure, each against what the project asks for."""

from dataclasses import replace

from packaging.utils import canonicalize_name

from ..._diagnosis.case import Case
from ..._diagnosis.provenance.versions import Library, third_party
from ..._records.environment import Environment
from ..._records.libraries import files_on_traceback, modules_without_frames, package_module
from ..._records.packages import Package, Packages
from ..._records.pins import Pins
from ..._storage.bundle_data import BundleData

_TORCH, _PYTHON = "torch", "python"


def versions(bundle: BundleData) -> list[str]:
    """Phrases with code spans, the weightiest first."""
    record, environment = bundle.packages or Packages(), bundle.environment or Environment()
    pins = (bundle.pins or Pins()).pins
    known: dict[str, Package] = {canonicalize_name(one.name): one for one in record.packages}
    for key, name, version in (
        (_TORCH, "torch", environment.torch),
        (_PYTHON, "Python", environment.python),
    ):
        if version:
            known[key] = replace(known.get(key, Package(name)), version=version)

    def library(key: str) -> Library:
        return Library(known[key].name, known[key].version, [p for p in pins if p.name == key])

    failing = [key for key in _on_traceback(bundle, record) if key != _TORCH]
    uses = {canonicalize_name(one.name): one.use for one in record.imported}
    imported = [key for key, use in uses.items() if use != "unused" and key in known]
    off_pin = [key for key in imported if library(key).unmet_pin]
    direct = [key for key in imported if uses[key] == "code"]
    keys = dict.fromkeys([*failing[:1], _TORCH, _PYTHON, *failing, *off_pin, *direct])
    return [_phrase(library(key), known[key]) for key in keys if key in known]


def _on_traceback(bundle: BundleData, record: Packages) -> list[str]:
    """Canonical names, from where the error was raised outward."""
    files = files_on_traceback(bundle.failure)
    modules = [*modules_without_frames(bundle.origins), *(package_module(f, record) for f in files)]
    marked = [one for one in record.imported if one.use == "traceback"]
    names: list[str] = []
    for top in dict.fromkeys(module.partition(".")[0] for module in modules):
        names += [one.name for one in marked if top in one.modules]
        # An older bundle does not say which package a module is from.
        if not record.imported and (guess := third_party(Case(packages=record), top)):
            names.append(guess.name)
    return [canonicalize_name(name) for name in (*names, *(one.name for one in marked))]


def _phrase(library: Library, package: Package) -> str:
    remarks = []
    if pin := library.unmet_pin or next((pin for pin in library.pins if pin.specifier), None):
        asks = f"`{pin.file}` asks for `{pin.specifier}`"
        remarks.append(f"but {asks}" if library.unmet_pin else asks)
    if package.origin and not package.origin.startswith("file:"):
        kind = "an editable checkout of" if package.editable else "from"
        remarks.append(f"{kind} `{package.origin}`")
    elif package.editable:
        remarks.append("an editable checkout")
    return f"{library} ({'; '.join(remarks)})" if remarks else str(library)
