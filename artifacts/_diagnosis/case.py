"""Everything that a rule may read: the records of one bundle."""

import ast
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

from .._containment import contained
from .._records.checks import Checks
from .._records.clues import Clues
from .._records.config import Config
from .._records.convert import WrongShape, from_plain
from .._records.environment import Environment
from .._records.failure import Error, Failure, Frame
from .._records.fields import SectionRecord
from .._records.git import Git
from .._records.origins import Origins
from .._records.packages import Packages
from .._records.parameters import Optimizer, Parameter, ParameterGroup, Parameters, Status
from .._records.pins import Pins
from .._records.site import Site
from .._records.source import Source
from .._records.steps import Steps
from .._records.tape import TapeRecord, Tapes
from .._records.touched import Touched
from .._records.values import ValueSummary
from .._storage.ranks.rank_bundles import RankBundle
from .._storage.reader import BundleReader
from .flow import link_parents
from .tape_index import TapeIndex

Record = TypeVar("Record", bound=SectionRecord)

MAX_CODE = 140
_MAX_FILES = 40
_OUTPUT_TAIL = 20_000
_MAX_FILE_BYTES = 400_000


@dataclass(kw_only=True)
class Case:
    """A section that the bundle lacks is empty here. `failure` is None if nothing failed."""

    failure: Failure | None = None
    steps: Steps = field(default_factory=Steps)
    weights: Parameters = field(default_factory=Parameters)
    checks: Checks = field(default_factory=Checks)
    config: Config = field(default_factory=Config)
    clues: Clues = field(default_factory=Clues)
    tapes: Tapes = field(default_factory=Tapes)
    origins: Origins = field(default_factory=Origins)
    touched: Touched = field(default_factory=Touched)
    packages: Packages = field(default_factory=Packages)
    pins: Pins = field(default_factory=Pins)
    git: Git = field(default_factory=Git)
    environment: Environment = field(default_factory=Environment)
    # The text of the user's files by their paths, those in the traceback first.
    source: dict[str, str] = field(default_factory=dict)
    # The end of what the run printed.
    output_tail: str = ""
    # The bundle as one rank of a distributed run.
    rank: RankBundle | None = None

    @cached_property
    def errors(self) -> list[Error]:
        """The error and those it was raised from. One that merely came before is no part of it."""
        errors = []
        error = self.failure.exception if self.failure else None
        while error is not None:
            errors.append(error)
            error = error.cause or (error.context if error.type == "SystemExit" else None)
        return errors

    @cached_property
    def user_frames(self) -> list[Frame]:
        """Innermost first."""
        return [frame for error in self.errors for frame in reversed(error.frames) if frame.user]

    @cached_property
    def failure_site(self) -> Site | None:
        return site_of(self.user_frames[0]) if self.user_frames else None

    @property
    def first_site(self) -> Site | None:
        """The user's line in the first error, behind any that wrap it."""
        if self.was_reported_late:
            return self.tape.record.error_site
        expression = self.origins.expression
        return expression.site if expression else self.failure_site

    @property
    def failing_module(self) -> str | None:
        """Its path. The root has none."""
        played_back = self.tape.record.failing_module
        raised_in = self.failure.module if self.failure and not self.was_reported_late else None
        return (played_back.path if played_back else None) or raised_in or None

    @property
    def module_inputs(self) -> list[ValueSummary]:
        """What the traceback's innermost module was given."""
        return self.failure.module_inputs if self.failure else []

    @cached_property
    def parameters(self) -> list[Parameter]:
        """Those of the models, without buffers."""
        return [
            parameter
            for parameter in self.weights.parameters
            if parameter.kind == "parameter" and "not-in-model" not in parameter.status
        ]

    def parameters_with(self, *statuses: Status) -> list[Parameter]:
        wanted = set(statuses)
        return [parameter for parameter in self.parameters if wanted.issubset(parameter.status)]

    @property
    def optimizers(self) -> list[Optimizer]:
        return self.weights.optimizers

    @property
    def parameter_groups(self) -> list[ParameterGroup]:
        return [group for optimizer in self.optimizers for group in optimizer.groups]

    @property
    def was_reproduced(self) -> bool:
        """Whether the last pass ended in the user's error when it was played back."""
        last = self.tapes.last
        return last is not None and last.outcome in ("same-error", "underlying-error")

    @property
    def was_reported_late(self) -> bool:
        """Whether the playback found a device's assert, of which the error's line only heard."""
        last = self.tapes.last
        return last is not None and last.on_blanks and last.outcome == "underlying-error"

    @cached_property
    def last_tape(self) -> TapeIndex:
        """Of the last pass, however its playback ended. Empty if there was none."""
        return TapeIndex(self.tapes.last or TapeRecord())

    @cached_property
    def tape(self) -> TapeIndex:
        """Empty unless the error was reproduced: no other tape may be cited as its cause."""
        return self.last_tape if self.was_reproduced else TapeIndex(TapeRecord())

    @cached_property
    def syntax_trees(self) -> dict[str, ast.Module]:
        """Of the files in `source` that parse."""
        trees = {}
        for path, text in self.source.items():
            with suppress(SyntaxError, ValueError, RecursionError):
                trees[path] = link_parents(ast.parse(text))
        return trees


def site_of(frame: Frame) -> Site:
    code = frame.context.at(frame.line) if frame.context else ""
    return Site(frame.file, frame.line or 0, code.strip()[:MAX_CODE])


def read_case(reader: BundleReader, on_fault: Callable[[str], object]) -> Case:
    """`on_fault` is told of a file that is as we wrote it, yet does not fit its record."""

    def read(kind: type[Record]) -> Record | None:
        file = f"data/{kind.section}.json"
        with contained(lambda _reason: on_fault(file), where=f"diagnosis of {file}"):
            data = reader.data(kind.section)
            try:
                return None if data is None else from_plain(kind, data)
            except WrongShape:
                if not reader.is_damaged(file):
                    raise
        return None

    case = Case(
        failure=read(Failure),
        steps=read(Steps) or Steps(),
        weights=read(Parameters) or Parameters(),
        checks=read(Checks) or Checks(),
        config=read(Config) or Config(),
        clues=read(Clues) or Clues(),
        tapes=read(Tapes) or Tapes(),
        origins=read(Origins) or Origins(),
        touched=read(Touched) or Touched(),
        packages=read(Packages) or Packages(),
        pins=read(Pins) or Pins(),
        git=read(Git) or Git(),
        environment=read(Environment) or Environment(),
        output_tail=(reader.read_text("output.log") or "")[-_OUTPUT_TAIL:],
        rank=RankBundle.of(reader),
    )
    first = case.failure.first if case.failure else None
    if first is not None and first.worker and case.clues.sample is None:
        # Only the error's text came from that process; what was examined is the call that waited.
        case.origins = Origins(imported=case.origins.imported)
    if case.was_reported_late and case.first_site != case.failure_site:
        case.origins = Origins(imported=case.origins.imported)  # They are of another line.
    in_traceback = [frame.file for frame in case.user_frames]
    case.source = read_source(reader, read(Source) or Source(), in_traceback)
    return case


def read_source(reader: BundleReader, source: Source, in_traceback: list[str]) -> dict[str, str]:
    stored = {file.path: file.stored for file in source.files if file.stored}
    # Files outside the project count only if the traceback passes through them.
    own = [path for path, name in stored.items() if not name.startswith("source/_outside/")]
    paths = [path for path in dict.fromkeys((*in_traceback, *own)) if path in stored]
    return {
        path: reader.read_text(stored[path]) or ""
        for path in paths[:_MAX_FILES]
        if (reader.size(stored[path]) or 0) <= _MAX_FILE_BYTES
    }
