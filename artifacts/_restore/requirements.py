"""A bundle's requirements, cut down to names and versions: pip obeys anything else in the file."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from .._host.requirement_files import MAX_LINES, logical_lines
from .._storage.bundle_data import BundleData
from .._storage.manifest import PRODUCER
from .._values.text import shorten

_FILES = ("requirements-imported.txt", "requirements.txt")
_PIN = re.compile(r"([A-Za-z0-9](?:[\w.-]{0,200}[A-Za-z0-9])?) ?([=<]=) ?(\S{1,100})", re.ASCII)
# pip picks these for the machine, along with torch.
_COMES_WITH_TORCH = re.compile(r"nvidia-.*|cuda-.*|(pytorch-)?triton(-\w+)?|setuptools|wheel")
_LONGEST_SHOWN = 200


@dataclass
class Requirements:
    pins: list[str] = field(default_factory=list)
    # Options, URLs and paths, and the packages for which the export had no line.
    left_out: list[str] = field(default_factory=list)
    is_whole_environment: bool = False


def read_requirements(bundle: BundleData) -> Requirements:
    name = next(filter(bundle.reader.has, _FILES), None)
    found = Requirements(is_whole_environment=name == _FILES[-1])
    lines = (bundle.text(name) or "").lstrip("\ufeff").splitlines()[:MAX_LINES]
    for _, line in logical_lines("\n".join(lines)):
        # We are installed already, and anybody may take our name on an index.
        if PRODUCER in canonicalize_name(line):
            continue
        try:
            if (pin := _PIN.fullmatch(line)) is None:
                raise InvalidVersion(line)
            is_left_to_pip = _COMES_WITH_TORCH.fullmatch(canonicalize_name(pin[1]))
            if not (is_left_to_pip and found.is_whole_environment):
                found.pins.append(f"{pin[1]}{pin[2]}{Version(pin[3]).public}")
        except InvalidVersion:
            found.left_out.append(shorten(line, _LONGEST_SHOWN))
    for package in bundle.packages.imported if bundle.packages else []:
        if package.note and not package.requirement and package.name != PRODUCER:
            found.left_out.append(f"{package.name} {package.version}: {package.note}")
    return found
