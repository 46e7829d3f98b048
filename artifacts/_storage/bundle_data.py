"""A bundle's data as checked records, for code that must survive a damaged or edited bundle."""

from __future__ import annotations

from functools import cached_property
from typing import TypeVar

from .._records.attachments import Attachments
from .._records.checks import Checks
from .._records.clues import Clues
from .._records.collectives import Collectives
from .._records.config import Config
from .._records.convert import WrongShape, from_plain
from .._records.environment import Environment
from .._records.failure import Failure
from .._records.files_read import FilesRead
from .._records.findings import Finding
from .._records.git import Git
from .._records.graphs import Graphs
from .._records.lock import Lock
from .._records.metrics import Metrics
from .._records.model import Models
from .._records.origins import Origins
from .._records.packages import Packages
from .._records.parameters import Parameters
from .._records.pins import Pins
from .._records.replay import Replay
from .._records.rng import Rng
from .._records.source import Source
from .._records.start import Start
from .._records.steps import Steps
from .._records.tape import Tapes
from .._records.touched import Touched
from .reader import BundleReader

T = TypeVar("T")


class BundleData:
    """A part that is absent or unreadable is None or empty; `unreadable` then has the reason."""

    def __init__(self, reader: BundleReader) -> None:
        self.reader = reader
        self.unreadable: dict[str, str] = {}
        manifest = reader.manifest
        self.complete, self.time, self.rank = (
            manifest["complete"],
            manifest["time"],
            manifest["rank"],
        )
        self.ids, self.producer = manifest["ids"], manifest["producer"]
        self.sections, self.files = manifest["sections"], manifest["files"]
        self.redactions, self.faults = manifest["redactions"], manifest["faults"]

    @cached_property
    def failure(self) -> Failure | None:
        return self.section("failure", Failure)

    @cached_property
    def healthy(self) -> bool:
        """Whether the bundle says that nothing failed, which is more than not naming a failure."""
        return self.failure is None and self._is_null("data/failure.json")

    @cached_property
    def findings(self) -> list[Finding]:
        return self.section("findings", list[Finding]) or []

    @property
    def is_partly_diagnosed(self) -> bool:
        """Whether there are findings, but not from every rule."""
        is_failed = self.reader.status_of("findings") == "failed"
        return is_failed and self.reader.has("data/findings.json")

    @cached_property
    def cause(self) -> Finding | None:
        return next((finding for finding in self.findings if finding.severity == "cause"), None)

    @cached_property
    def source(self) -> Source | None:
        return self.section("source", Source)

    @cached_property
    def parameters(self) -> Parameters | None:
        return self.section("parameters", Parameters)

    @cached_property
    def config(self) -> Config | None:
        return self.section("config", Config)

    @cached_property
    def environment(self) -> Environment | None:
        return self.section("environment", Environment)

    @cached_property
    def models(self) -> Models | None:
        return self.section("model", Models)

    @cached_property
    def graphs(self) -> Graphs | None:
        return self.section("graphs", Graphs)

    @cached_property
    def attachments(self) -> Attachments | None:
        return self.section("attachments", Attachments)

    @cached_property
    def lock(self) -> Lock | None:
        return self.section("lock", Lock)

    @cached_property
    def rng(self) -> Rng | None:
        return self.section("rng", Rng)

    @cached_property
    def packages(self) -> Packages | None:
        return self.section("packages", Packages)

    @cached_property
    def pins(self) -> Pins | None:
        return self.section("pins", Pins)

    @cached_property
    def touched(self) -> Touched | None:
        return self.section("touched", Touched)

    @cached_property
    def files_read(self) -> FilesRead | None:
        return self.section("files_read", FilesRead)

    @cached_property
    def origins(self) -> Origins | None:
        return self.section("origins", Origins)

    @cached_property
    def git(self) -> Git | None:
        return self.section("git", Git)

    @cached_property
    def steps(self) -> Steps | None:
        return self.section("steps", Steps)

    @cached_property
    def metrics(self) -> Metrics | None:
        return self.section("metrics", Metrics)

    @cached_property
    def start(self) -> Start | None:
        return self.section("start", Start)

    @cached_property
    def checks(self) -> Checks | None:
        return self.section("checks", Checks)

    @cached_property
    def clues(self) -> Clues | None:
        return self.section("clues", Clues)

    @cached_property
    def collectives(self) -> Collectives | None:
        return self.section("collectives", Collectives)

    @cached_property
    def tapes(self) -> Tapes | None:
        return self.section("rerun", Tapes)

    @cached_property
    def replay(self) -> Replay | None:
        return self.section("replay", Replay)

    @cached_property
    def holds_tensor_data(self) -> bool:
        return self.reader.holds_tensor_data

    def section(self, name: str, kind: type[T]) -> T | None:
        file = f"data/{name}.json"
        data = self.reader.data(name)
        if data is None and self.reader.has(file) and not self._is_null(file):
            self.unreadable[name] = f"{file} is unreadable: it is damaged"
        try:
            return None if data is None else from_plain(kind, data)
        except WrongShape as error:
            self.unreadable[name] = f"{file} is unreadable: {str(error)[-200:]}"
            return None

    def text(self, name: str | None) -> str | None:
        """A file's text, or None if it is absent or cannot be read."""
        return self.reader.read_text(name) if name else None

    def why_missing(self, name: str) -> str:
        """Why a section has no data."""
        if name in self.unreadable:
            return self.unreadable[name]
        status = self.sections.get(name)
        if status and status["status"] != "ok":
            outcome = "not captured" if status["status"] == "skipped" else "could not be captured"
            return f"{outcome}: {status['reason']}" if status["reason"] else outcome
        return "not captured" if self.complete else "not captured before the export stopped"

    def _is_null(self, file: str) -> bool:
        return (self.text(file) or "").strip() == "null"
