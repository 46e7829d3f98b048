"""manifest.json. It stays a dict, since a zip passes on the fields that a newer release wrote."""

from __future__ import annotations

from typing import Any, Literal, TypedDict

from .._containment import Fault

Status = Literal["ok", "skipped", "failed"]


class _SectionOutcome(TypedDict):
    status: Status
    reason: str | None
    seconds: float


class SectionEntry(_SectionOutcome, total=False):
    # For a section that the report shows without a template of its own.
    heading: str


class _StoredFile(TypedDict):
    sha256: str | None
    size: int
    tensor_data: bool
    omitted: bool


class FileEntry(_StoredFile, total=False):
    # Of a zip's patch: the files whose changes were taken out of it.
    withheld: list[str]


class Redaction(TypedDict):
    kind: str
    count: int


class Producer(TypedDict):
    name: str | None
    version: str | None


class Ids(TypedDict):
    attempt: str | None
    signature: str | None
    config_hash: str | None


class Manifest(TypedDict):
    format_version: int
    complete: bool
    producer: Producer
    time: str | None
    ids: Ids
    rank: int | None
    # A RankInfo.
    run: dict[str, Any] | None
    sections: dict[str, SectionEntry]
    files: dict[str, FileEntry]
    redactions: list[Redaction]
    faults: list[Fault]
