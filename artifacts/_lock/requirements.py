"""Checks what is installed against the project's requirements files."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from .._values.config.text_files import read_text_file
from ..errors import ConfigError
from .locations import packages_at

MAX_FILES = 100
MAX_LINES = 10_000
_MAX_LINE_LENGTH = 2_000
_FILE_NAME = re.compile(r"(.*[-_.])?requirements([-_.].*)?\.txt", re.IGNORECASE)
_COMMENT = re.compile(r"(?:^|(?<=\s))#.*")
_INCLUDE = re.compile(r"(-r|-c|--requirement|--constraint)[\s=]*(.+)")
_NAMED_LOCATION = re.compile(r"([\w.-]+)\s*(?:\[[^\]]*\])?\s*@")

_Located = Mapping[str, tuple[str, str]]


@dataclass(frozen=True)
class _Line:
    place: str
    text: str
    # Files such as requirements-docs.txt name packages that a run need not have.
    must_be_installed: bool

    @property
    def parts(self) -> tuple[str, str]:
        """The requirement and its marker. Options such as --hash say nothing about the version."""
        text, _, marker = self.text.partition(" --")[0].partition(";")
        return text.strip(), marker


def requirement_problems(folders: Iterable[Path], installed: Mapping[str, str]) -> list[str]:
    """A line for each violated requirement, and for each one that cannot be read."""
    reader = _Reader()
    for folder in dict.fromkeys(folders):
        for path in _files_in(folder):
            is_main = path.relative_to(folder).as_posix().lower() == "requirements.txt"
            reader.read(path, folder, must_be_installed=is_main)
    texts = dict.fromkeys(line.parts[0] for line in reader.lines)
    located = packages_at(list(filter(_is_bare_location, texts)))
    found = (_problem(line, installed, located) for line in reader.lines)
    return [*reader.problems, *filter(None, found)]


def _files_in(folder: Path) -> list[Path]:
    named = [path for path in _listing(folder) if _FILE_NAME.fullmatch(path.name)]
    grouped = [path for path in _listing(folder / "requirements") if path.suffix.lower() == ".txt"]
    # The main file first, so that what it includes counts as required too.
    return sorted([*named, *grouped], key=lambda path: path.name.lower() != "requirements.txt")


def _listing(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


class _Reader:
    """Does what pip does and pip-api does not: BOMs, UTF-16, constraints, true line numbers."""

    def __init__(self) -> None:
        self.lines: list[_Line] = []
        self.problems: list[str] = []
        self._seen: set[str] = set()

    def read(self, path: Path, folder: Path, *, must_be_installed: bool) -> None:
        name, real = os.path.relpath(path, folder), os.path.realpath(path)
        if real in self._seen or len(self._seen) > MAX_FILES or len(self.lines) > MAX_LINES:
            return
        self._seen.add(real)
        try:
            if len(self._seen) > MAX_FILES:
                raise ConfigError(f"{name}: past the limit of {MAX_FILES} requirements files")
            if not os.path.isfile(path):
                raise ConfigError(f"cannot read {name}: there is no such file")
            for number, text in _logical_lines(read_text_file(str(path)).text):
                self._add(_Line(f"{name}, line {number}", text, must_be_installed), path, folder)
        except ConfigError as error:
            self.problems.append(str(error))

    def _add(self, line: _Line, path: Path, folder: Path) -> None:
        if include := _INCLUDE.fullmatch(line.text):
            if "://" not in include[2] and "\0" not in include[2]:
                is_needed = line.must_be_installed and include[1] in ("-r", "--requirement")
                self.read(
                    path.parent / include[2].strip("\"'"), folder, must_be_installed=is_needed
                )
            return
        self.lines.append(line)
        if len(self.lines) > MAX_LINES:
            raise ConfigError(f"{line.place}: past the limit of {MAX_LINES:,} requirements")


def _logical_lines(text: str) -> Iterator[tuple[int, str]]:
    pieces: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        line = _COMMENT.sub("", line).rstrip()
        pieces.append(line.removesuffix("\\"))
        if not line.endswith("\\"):
            if joined := " ".join("".join(pieces).split()):
                yield number - len(pieces) + 1, joined
            pieces = []


def _is_bare_location(text: str) -> bool:
    if len(text) > _MAX_LINE_LENGTH or _NAMED_LOCATION.match(text):
        return False
    return text.startswith(("-", ".")) or "/" in text or "\\" in text or ".whl" in text


def _parse(text: str, located: _Located) -> tuple[str, SpecifierSet] | None:
    """None for a line that names no package. Raises ValueError for a broken one."""
    if named := _NAMED_LOCATION.match(text):
        return named[1], SpecifierSet()
    if _is_bare_location(text):
        return (located[text][0], SpecifierSet(located[text][1])) if text in located else None
    requirement = Requirement(text)
    return requirement.name, requirement.specifier


def _problem(line: _Line, installed: Mapping[str, str], located: _Located) -> str | None:
    text, marker = line.parts
    try:
        if len(text) + len(marker) > _MAX_LINE_LENGTH:
            raise ValueError("too long")
        parsed = _parse(text, located)
        if parsed is None or (marker and not Marker(marker).evaluate({"extra": ""})):
            return None
    except (RecursionError, ValueError):
        return f"{line.place}: not a valid requirement, so it was not checked"
    name, wanted = parsed
    version = installed.get(canonicalize_name(name))
    if version is None:
        absent = f"{line.place}: requires {name}{wanted}, which is not installed"
        return absent if line.must_be_installed else None
    if _satisfies(version, wanted):
        return None
    return f"{line.place}: requires {name}{wanted}, and {version} is installed"


def _satisfies(version: str, wanted: SpecifierSet) -> bool:
    try:
        return wanted.contains(Version(version), prereleases=True)
    except InvalidVersion:
        return all(clause.version == version for clause in wanted)
