"""Writes one bundle, in stages that each leave something that opens."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from .._capture import environment
from .._capture.discovery import complete_scene
from .._capture.scene import Scene
from .._containment import contained, say
from .._report.terminal import render_notice
from .._storage.reader import BundleReader
from .._storage.writer import BundleWriter
from .._values.canonical import plain_settings
from .._values.names import printable
from ..errors import ConfigError
from .progress import Progress
from .sections import OBSERVING, RUNNING, Section, record_outcome, write_section

REPLAY_IS_OFF = ("skipped", "replay is turned off")
_ACTIVITIES = {"rerun": "running the failed step again", "graphs": "tracing the model"}
_IDS = ("attempt", "signature", "config_hash")


def identity() -> dict[str, Any]:
    """The manifest's fields that say which process of which run this is."""
    return {"rank": None, "run": None}


def begin_bundle(directory: Path, scene: Scene) -> BundleWriter:
    writer = BundleWriter.create(directory, scene.redactor, identity())
    if writer.fell_back:
        _say_fallback(writer)
    return writer


def _say_fallback(writer: BundleWriter) -> None:
    say(printable(f"artifacts: {writer.fell_back}; the bundle goes to {writer.path}"))


def write_bundle(scene: Scene, writer: BundleWriter) -> None:
    first_path = writer.path
    with Progress() as progress:
        with contained():
            environment.prefetch()
        prepare(scene, writer)
        write_sections(OBSERVING, scene, writer, progress)
        if scene.options.may_run_user_code and "torch" in sys.modules:
            # The user's code may take the process down with it.
            write_views(writer)
        write_sections(RUNNING, scene, writer, progress)
        _write_replay(scene, writer, progress)
        progress.now("writing the report")
        finish_bundle(writer)
    if writer.path != first_path:
        _say_fallback(writer)


def amend_bundle(scene: Scene, writer: BundleWriter, names: Collection[str]) -> None:
    """Capture some sections again, for what was added after a failure's bundle was written."""
    with Progress() as progress:
        prepare(scene, writer)
        if "graphs" in names:  # Their numbers shift.
            for name in BundleReader.open(writer.path).manifest["files"]:
                if name.endswith(".graph.txt") and "/" not in name:
                    writer.remove(name)
        chosen = [section for section in (*OBSERVING, *RUNNING) if section.name in names]
        write_sections(chosen, scene, writer, progress)
        finish_bundle(writer)


def prepare(scene: Scene, writer: BundleWriter) -> None:
    """Find what was not given, and learn the secrets before the first section is written."""
    with contained(_record_failure(writer, "discovery")):
        complete_scene(scene)
    with contained(_record_failure(writer, "redaction")):
        learn_secrets(scene)


def learn_secrets(scene: Scene) -> None:
    for arguments in (scene.command or [], sys.argv):
        scene.redactor.argv([str(argument) for argument in arguments])
    if scene.config is not None:
        with suppress(ConfigError):  # The config section gives the reason.
            scene.redactor.learn(plain_settings(scene.config))


def write_sections(
    sections: Iterable[Section], scene: Scene, writer: BundleWriter, progress: Progress
) -> None:
    for section in sections:
        progress.now(_ACTIVITIES.get(section.name, "collecting"))
        write_section(section, scene, writer)
        commit_sections(scene, writer)


def commit_sections(scene: Scene, writer: BundleWriter) -> None:
    with contained():
        if lock := scene.results.get("lock"):
            writer.update(ids={name: lock.get(name) for name in _IDS})
        writer.commit()


def _write_replay(scene: Scene, writer: BundleWriter, progress: Progress) -> None:
    if not scene.options.replay:
        writer.record_section("replay", *REPLAY_IS_OFF)
        return
    if find_spec(".._replay.export", __package__) is None:
        return
    if scene.exception is not None:
        write_views(writer)
    progress.now("writing and checking the replay")
    replay = import_module(".._replay.export", __package__)
    _write_stage("replay", writer, lambda: replay.write_replay(scene, writer))


def write_views(writer: BundleWriter) -> None:
    """Diagnose and render what is on disk so far."""
    _write_stage("findings", writer, lambda: _write_findings(writer))
    _write_stage("report", writer, lambda: _render(writer))


def finish_bundle(writer: BundleWriter) -> None:
    _write_stage("findings", writer, lambda: _write_findings(writer))
    _write_stage("report", writer, lambda: _render(writer, complete=True))
    writer.commit(complete=True)


def _write_findings(writer: BundleWriter) -> None:
    if find_spec(".._diagnosis.rules", __package__) is None:
        return
    diagnose = import_module(".._diagnosis.rules", __package__).diagnose
    writer.commit()
    writer.write_json("data/findings.json", diagnose(BundleReader.open(writer.path)))


def _render(writer: BundleWriter, *, complete: bool = False) -> None:
    from .._report.html import render_html
    from .._report.markdown import render_markdown

    writer.record_section("report", "ok")  # So that an earlier try's status is not shown.
    writer.commit()
    reader = BundleReader.open(writer.path)
    # The last views describe the bundle as it will be once they are in it.
    reader.manifest["complete"] = complete
    writer.write_rendered("report.md", render_markdown(reader))
    writer.write_rendered("index.html", render_html(reader))


def _write_stage(name: str, writer: BundleWriter, write: Callable[[], object]) -> None:
    record_outcome(name, write, writer)
    with contained():
        writer.commit()


def _record_failure(writer: BundleWriter, name: str) -> Callable[[str], None]:
    return lambda reason: writer.record_section(name, "failed", reason, 0.0)


def announce(path: Path) -> None:
    with contained(lambda _reason: say(printable(f"artifacts: wrote {path}"))):
        say(render_notice(BundleReader.open(path)).rstrip("\n"))
