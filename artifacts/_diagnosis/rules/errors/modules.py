"""A module that cannot be imported: not installed, off the path, or hidden by another."""

import os
import sys

from ...._records.findings import Finding
from ...._records.origins import MissingModule
from ...._records.site import Place
from ...._values.text import code, codes
from ...case import Case
from ...knowledge.tables import distributions_of, not_on_pypi
from ...provenance.trails import traced
from ...provenance.versions import library, pins_of, third_party
from ...trail_wording import explained, where
from ...version_wording import against_the_project, pin_place
from ...wording import quoted
from ..rule import Rule

_NOT_FOUND = ", and no file or folder of that name was found in the project"


def find(case: Case) -> list[Finding]:
    missing = case.origins.module
    if missing is None:
        return []
    explain = {
        "absent": _absent,
        "off-path": _off_path,
        "shadowed": _shadowed,
        "relative": _relative,
        "unbuilt": _unbuilt,
        "empty": _empty,
        "no-library": _no_library,
        "incompatible": _incompatible,
    }.get(missing.state, _not_in_its_package)
    finding = explain(case, missing)
    asker = third_party(case, missing.asked_by)
    finding.evidence += [
        f"{_pickle(case)} holds a pickled object whose class is in it." * missing.is_in_a_pickle,
        *explained(case, missing.name_trail),
        f"It is {asker} that needs it." if asker else "",
        f"It fails on {quoted(case, case.first_site)}." if case.first_site else "",
    ]
    return [traced(case, finding, missing.name_trail)]


def _pickle(case: Case) -> str:
    read = case.origins.file.file if case.origins.file else None
    return code(read.path) if read else "The file"


def _finding(summary: str, evidence: list[str], hint: str, origin: Place | None = None) -> Finding:
    return Finding(
        id="missing-module",
        severity="cause",
        summary=summary,
        evidence=evidence,
        hint=hint,
        origin=origin,
    )


def _absent(case: Case, missing: MissingModule) -> Finding:
    name, pins = missing.name, pins_of(case, missing.name)
    installed, known = third_party(case, name), distributions_of(name)
    near = f"The project has {code(missing.nearest[0])}." if missing.nearest else ""
    if installed is not None:
        return _finding(
            f"{installed} is listed as installed, but no module {code(name)} can be found.",
            [near],
            f"Install {installed.name} again, and check the name under which it is imported.",
        )
    if name in sys.stdlib_module_names:
        return _finding(
            f"{code(name)} belongs to Python itself, but not on this platform or in this build.",
            [],
            "Avoid the code that needs it, or use a Python that has it.",
        )
    summary = f"{code(name)} is not installed in this Python"
    if pins:
        pin = pins[0]
        command = repr(pin.name + pin.specifier)
        return _finding(
            f"{summary}, though {pin_place(pin)} lists {code(pin.name + pin.specifier)}.",
            [],
            f"Run {code(f'pip install {command}')} with the Python that runs the script.",
        )
    files = list(dict.fromkeys(pin.file for pin in case.pins.pins))
    unlisted = f"It is not listed in {codes(files)} either." if files else ""
    # Anybody may own a name on PyPI, so only a known one is recommended outright.
    hint = (
        "If it is a library, `pip install` it under the name that its documentation gives. If it "
        "is part of the project, fetch it (`git submodule update --init`)."
    )
    if missing.asked_by:
        hint = f"Install it, as with {code(f'pip install {name}')}, if that is its name on PyPI."
    if known:
        hint = f"It comes with {code(known[0])}: run {code(f'pip install {known[0]}')}."
    return _finding(
        f"{summary}{'' if missing.asked_by else _NOT_FOUND}.",
        [near, unlisted],
        not_on_pypi(name) or hint,
    )


def _off_path(case: Case, missing: MissingModule) -> Finding:
    folder = os.path.dirname(missing.path or "") or "."
    named = "the project's root" if folder == "." else code(folder)
    edits = [
        f"The code puts {code(edit.value)} on `sys.path` instead"
        + (f", from {where(case, edit)}." if edit.steps else ".")
        for edit in missing.path_edits
    ]
    return _finding(
        f"{code(missing.name)} exists as {code(missing.path)}, but {named} is not on `sys.path`.",
        edits,
        f"Put {named} on the path, with {code(f'PYTHONPATH={folder}')} or `sys.path.insert`.",
        missing.path_edits[0].origin if len(missing.path_edits) == 1 else None,
    )


def _shadowed(_case: Case, missing: MissingModule) -> Finding:
    top = code(missing.name.partition(".")[0])
    if missing.hidden:
        return _finding(
            f"{top} was imported from {code(missing.path)}, which shadows the project's "
            f"{code(missing.hidden)}, where {code(missing.name)} is.",
            [],
            "Rename one of them, or put the project's folder first on `sys.path` and give the "
            "package an `__init__.py`.",
        )
    return _finding(
        f"The project's {code(missing.path)} was imported as {top}, and shadows the installed "
        "library of that name.",
        [],
        "Rename the project's file.",
        missing.path_edits[0].origin if missing.path_edits else Place(missing.path or ""),
    )


def _unbuilt(_case: Case, missing: MissingModule) -> Finding:
    name, path = code(missing.name), missing.path or ""
    hint = "Build it with `pip install -e .` or `python setup.py build_ext --inplace`."
    if path.endswith(".proto"):
        summary = f"{name} is generated from {code(path)}, and that has not been done."
        return _finding(summary, [], "Compile it with `protoc --python_out`.")
    if path.endswith((".so", ".pyd")):
        summary = f"{name} is an extension, and {code(path)} was built for another Python."
        return _finding(summary, [], hint)
    has = "declares" if path.endswith("setup.py") else "is the source of"
    summary = f"{name} has not been built: {code(path)} {has} a compiled extension of that name."
    return _finding(summary, [], hint)


def _empty(_case: Case, missing: MissingModule) -> Finding:
    summary = f"{code(missing.name)} would be in {code(missing.path)}, which is an empty folder"
    if missing.is_submodule:
        summary += ": a git submodule that has not been checked out."
        return _finding(summary, [], "Run `git submodule update --init --recursive`.")
    return _finding(
        f"{summary}.", [], "Fetch its files. A download or a clone leaves submodules empty."
    )


def _no_library(_case: Case, missing: MissingModule) -> Finding:
    return _finding(
        f"{code(missing.name)} is a shared library, and the system's loader cannot find it.",
        [],
        "Install it with the system's package manager, or add its folder to `LD_LIBRARY_PATH`.",
    )


def _incompatible(case: Case, missing: MissingModule) -> Finding:
    torch = third_party(case, missing.full_name)
    other = (
        f"another version of torch than the installed {torch.version}"
        if torch
        else "another version of a library than the one loaded"
    )
    return _finding(
        f"{code(missing.name)} lacks a symbol, so it was compiled against {other}.",
        [],
        "Build it again here, or install the build of it that was made for this version.",
    )


def _relative(_case: Case, missing: MissingModule) -> Finding:
    dotted = (missing.path or "").removesuffix(".py").replace("/", ".")
    return _finding(
        f"{code(missing.path)} was not loaded as part of the package that its relative import "
        "reaches into.",
        [],
        f"Run it from above the package as {code(f'python -m {dotted}')}, or import by full name."
        if "." in dotted
        else "Import by full name, or run it from above its package with `python -m`.",
    )


def _not_in_its_package(case: Case, missing: MissingModule) -> Finding:
    parent, _, last = missing.name.rpartition(".")
    owner = None if missing.path is not None else library(case, parent.partition(".")[0])
    whose = f"of the installed {owner}" if owner else f"in {code(missing.path or '.')}"
    lacks = "has no submodule" if missing.state == "no-submodule" else "is one file, so it has no"
    return _finding(
        f"{code(parent)} {whose} {lacks} {code(last)}.",
        [
            f"The nearest that it has is {code(missing.nearest[0])}." if missing.nearest else "",
            against_the_project(case, owner) if owner else "",
        ],
        f"If the code was written for another version of {owner.name}, install that one, or look "
        "up where the module has moved."
        if owner
        else "Correct the name, or fetch or build the part that is missing.",
    )


RULE = Rule(ids=("missing-module",), group="errors", find=find)
