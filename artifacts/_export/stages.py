"""Writes one bundle, in stages that each leave something that opens."""

from __future__ import annotations

import copy
import fnmatch
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from .._containment import contained, say
from .._devices import condition
from .._devices.shortage import ran_out_of_memory
from .._diagnosis.engine import diagnose
from .._host import cutoff
from .._host.forking.line import InParent
from .._process.rerun_watch import redirected_output
from .._records.environment import Environment
from .._records.lock import Lock
from .._records.manifest import Status
from .._replay import checker
from .._report.terminal import render_notice
from .._scene.additions import Addition
from .._scene.config import settings_of
from .._scene.config_sources import sources_of
from .._scene.discovery.completion import complete_scene
from .._scene.scene import Captured, Scene
from .._sections import replay
from .._sections.environment import section as environment_section
from .._sections.table import SECTIONS, Section, sections_of
from .._storage.layout import INDEX, REPORT
from .._storage.reader import BundleReader
from .._storage.writer import BundleWriter
from .._values.text import printable
from ..errors import ConfigError
from . import devices, grace, isolation
from .progress import Progress
from .ranks import peers
from .ranks.error_file import write_error_file
from .read_secrets import learn_what_was_read
from .section_writing import capture_section, record_outcome, store_section
from .venue import Venue

REPLAY_IS_OFF: tuple[Status, str] = ("skipped", "replay is turned off")
_IDS = ("attempt", "signature", "config_hash")
# The rest is for the report.
_SECONDS_AFTER_SIGTERM = 0.8 * grace.seconds_until_sigkill()
_LEAST_BUDGET_SECONDS = 2.0
_BEFORE_THE_WAIT = ("failure", "output", "source", "environment")


def begin_bundle(directory: Path, scene: Scene, identity: dict[str, Any]) -> BundleWriter:
    writer = BundleWriter.create(directory, scene.redactor, identity)
    if writer.fell_back:
        say_fallback(writer)
    return writer


def say_fallback(writer: BundleWriter) -> None:
    say(printable(f"artifacts: {writer.fell_back}; the bundle goes to {writer.path}"))


def write_bundle(scene: Scene, writer: BundleWriter) -> None:
    with Progress() as progress, ExitStack() as stack:
        stack.callback(checker.discard)
        with contained():
            devices.ask(scene.options.time_budget)
        with contained():
            environment_section.prefetch(scene)
        with contained():
            if not _is_follower(writer, progress):
                replay.prefetch(scene)
        with contained():
            if not devices.answer_promptly():
                _write_without_devices(scene, writer, progress)
                if not devices.answer_promptly():
                    write_views(writer)
                progress.now("waiting for the device")
        with contained():
            devices.await_answers(grace.seconds_for("devices", _SECONDS_AFTER_SIGTERM))
        with contained():
            stack.enter_context(isolation.device_rng_preserved())
        with devices.guarded(scene.exception):
            prepare(scene, writer)
            write_sections(grace.urgent_first(sections_of("observing")), scene, writer, progress)
        held_back = None
        with contained():
            held_back = _settle_with_other_ranks(writer, progress)
        if not held_back and any(_activity(section, scene) for section in sections_of("running")):
            # The user's code may take the process down with it.
            write_views(writer)
        with _venue(scene) as venue, grace.limit("running", _SECONDS_AFTER_SIGTERM):
            _write_running_sections(sections_of("running"), venue, writer, progress, held_back)
            _write_replay(venue, writer, progress, held_back)
        with contained():
            _note_late_deaths(scene, writer)
        progress.now("writing the report")
        finish_bundle(writer)


def _write_without_devices(scene: Scene, writer: BundleWriter, progress: Progress) -> None:
    """A first version of what matters most, in case the process is killed during the wait."""
    early = copy.copy(scene)
    early.results, early.unparsed_configs = {}, []
    counted = scene.redactor.hand_over()
    try:
        early.recorder = None  # Discovery would take its unread steps for lost.
        with devices.guarded_without_waiting():
            prepare(early, writer)
            early.recorder = scene.recorder
            first = [section for section in SECTIONS if section.name in _BEFORE_THE_WAIT]
            write_sections(first, early, writer, progress)
    finally:
        scene.redactor.hand_over()  # The same secrets are about to be counted again.
        scene.redactor.take_over(counted)


@contextmanager
def _venue(scene: Scene) -> Iterator[Venue]:
    """On ready devices the user's code runs with no mode of the export's beneath it."""
    with nullcontext() if devices.are_ready() else devices.guarded(), Venue(scene) as venue:
        yield venue


def _note_late_deaths(scene: Scene, writer: BundleWriter) -> None:
    """A device may die after its answer: of another thread's kernel, or of the step run again."""
    environment = scene.result(Environment)
    if environment is None or not environment.devices:
        return
    condition.ask_again()
    devices.answer_promptly()
    ready = [device for device in environment.devices if device.condition is None]
    if died := [device for device in ready if condition.is_known_dead(device.device)]:
        for device in died:
            environment_section.note_condition(device)
            device.failed_during_export = True
        writer.write_json("data/environment.json", environment)


def _activity(section: Section, scene: Scene) -> str | None:
    may_run = scene.options.may_run_user_code and not ran_out_of_memory(scene.exception)
    return section.activity(scene) if may_run else None


def _is_follower(writer: BundleWriter, progress: Progress) -> bool:
    """A first look, which spares most ranks the replay's child process."""
    bundle = peers.own_bundle(writer)
    if bundle is not None and bundle.info.symptom is None:
        bundle = peers.note_earlier_rank(writer)
    if is_follower := peers.why_not_run_again(bundle) is not None:
        progress.mute()
    return is_follower


def _settle_with_other_ranks(writer: BundleWriter, progress: Progress) -> str | None:
    """Returns why this rank runs none of the user's code again, if that is left to another."""
    bundle = peers.note_earlier_rank(writer)
    if bundle is not None:
        write_error_file(bundle)  # Now, in case the rest is cut short.
    if reason := peers.why_not_run_again(bundle):
        progress.mute()
        checker.discard()
    return reason


def _fit_before_sigkill(scene: Scene) -> str | None:
    """After a SIGTERM, shorten the next stage's time budget, or say why it must not start."""
    elapsed = isolation.seconds_since_sigterm()
    if elapsed is None:
        return None
    budget = (_SECONDS_AFTER_SIGTERM - elapsed) / 2
    if budget < _LEAST_BUDGET_SECONDS:
        return grace.TOLD_TO_STOP
    scene.options = replace(scene.options, time_budget=min(scene.options.time_budget, budget))
    return None


def _write_running_sections(
    sections: list[Section],
    venue: Venue,
    writer: BundleWriter,
    progress: Progress,
    held_back: str | None,
) -> None:
    scene = venue.scene
    for section in sections:
        reason = held_back or _fit_before_sigkill(scene) or venue.refusal()
        if reason is None:
            progress.now(_activity(section, scene) or "collecting")
            store_section(section, partial(venue.call, capture_section, section), scene, writer)
            commit_sections(scene, writer)
        elif section.also_observes:
            looking = replace(scene, options=replace(scene.options, graphs=False, replay=False))
            write_sections([section], looking, writer, progress)
        else:
            writer.record_section(section.name, "skipped", reason)


def amend_bundle(scene: Scene, writer: BundleWriter, added: Collection[Addition]) -> None:
    """Capture some sections again, for what was added after a failure's bundle was written."""
    with Progress() as progress, isolation.device_rng_preserved():
        chosen = [s for s in SECTIONS if any(isinstance(item, s.fed_by) for item in added)]
        for section in chosen:
            if section.numbered_files:
                scene.renumbered |= _texts_matching(section.numbered_files, scene)
                writer.remove_matching(section.numbered_files)
        with devices.guarded(scene.exception):
            prepare(scene, writer)
            write_sections([s for s in chosen if s.stage == "observing"], scene, writer, progress)
        held_back = peers.why_not_run_again(peers.own_bundle(writer))
        with _venue(scene) as venue:
            running = [section for section in chosen if section.stage == "running"]
            _write_running_sections(running, venue, writer, progress, held_back)
        finish_bundle(writer)


def _texts_matching(pattern: str, scene: Scene) -> dict[str, str]:
    bundle = scene.begun
    names = fnmatch.filter(bundle.files, pattern) if bundle else []
    return {name: text for name in names if bundle and (text := bundle.text(name))}


def prepare(scene: Scene, writer: BundleWriter) -> None:
    """Find what was not given, and learn the secrets before the first section is written."""
    with contained(_record_failure(writer, "discovery")):
        if faults := complete_scene(scene):
            _record_failure(writer, "discovery")("; ".join(faults))
    with contained(_record_failure(writer, "redaction")):
        learn_secrets(scene)


def learn_secrets(scene: Scene) -> None:
    for arguments in (scene.command or [], sys.argv):
        scene.redactor.argv([str(argument) for argument in arguments])
    scene.redactor.shell_line(scene.outer_command or "")
    learn_what_was_read(scene)
    with suppress(ConfigError):  # The config section gives the reason.
        if scene.config is not None:
            scene.redactor.learn(settings_of(scene))
        else:
            scene.redactor.learn([source.values for source in sources_of(scene)])


def write_sections(
    sections: Iterable[Section], scene: Scene, writer: BundleWriter, progress: Progress
) -> None:
    for section in sections:
        progress.now("collecting")
        with grace.limit(section.name, _SECONDS_AFTER_SIGTERM):
            store_section(section, partial(_capture_in_time, section, scene), scene, writer)
        commit_sections(scene, writer)


def _capture_in_time(section: Section, scene: Scene) -> Captured:
    if section.name not in grace.URGENT:
        cutoff.check()
    return capture_section(scene, section)


def commit_sections(scene: Scene, writer: BundleWriter) -> None:
    with contained():
        if lock := scene.result(Lock):
            writer.update(ids={name: getattr(lock, name) for name in _IDS})
        writer.commit()


def _write_replay(
    venue: Venue, writer: BundleWriter, progress: Progress, held_back: str | None
) -> None:
    scene = venue.scene
    if not scene.options.replay:
        writer.record_section("replay", *REPLAY_IS_OFF)
        return
    if reason := held_back or _fit_before_sigkill(scene) or venue.refusal():
        writer.record_section("replay", "skipped", reason)
        return
    if scene.work_to_play_back and replay.has_failed(scene):
        if scene.exception is not None:
            write_views(writer)
        progress.now("writing and checking the replay")
    _write_stage("replay", writer, partial(_build_replay, venue, writer))


def _build_replay(venue: Venue, writer: BundleWriter) -> None:
    venue.call(replay.require_a_failed_step, InParent(writer))
    with checker.take() as fresh_process:
        record = venue.call(replay.build, InParent(writer), InParent(fresh_process))
    writer.write_json("data/replay.json", record)


def write_views(writer: BundleWriter) -> None:
    """Diagnose and render what is on disk so far."""
    _write_stage("findings", writer, lambda: _write_findings(writer))
    _write_stage("report", writer, lambda: _render(writer))


def finish_bundle(writer: BundleWriter, *, complete: bool = True) -> None:
    _write_stage("findings", writer, lambda: _write_findings(writer))
    _write_stage("report", writer, lambda: _render(writer, complete=complete))
    writer.commit(complete=complete)


def _write_findings(writer: BundleWriter) -> str | None:
    writer.commit()
    diagnosis = diagnose(BundleReader.open(writer.path))
    writer.write_json("data/findings.json", diagnosis.findings)
    lost = [*(f"the rule {name}" for name in diagnosis.failed_rules), *diagnosis.unread_files]
    return f"a fault left it without {', '.join(lost)}" if lost else None


def _render(writer: BundleWriter, *, complete: bool = False) -> None:
    from .._report.html import render_html
    from .._report.markdown import render_markdown
    from .._report.standing import RunPage

    writer.record_section("report", "ok")  # So that an earlier try's status is not shown.
    writer.commit()
    reader = BundleReader.open(writer.path)
    # The last views describe the bundle as it will be once they are in it.
    reader.manifest["complete"] = complete
    writer.write_rendered(REPORT, render_markdown(reader))
    href = peers.link_to_run_page(reader)
    writer.write_rendered(INDEX, render_html(reader, RunPage(href) if href else None))


def _write_stage(name: str, writer: BundleWriter, write: Callable[[], str | None]) -> None:
    record_outcome(name, write, writer)
    with contained():
        writer.commit()


def _record_failure(writer: BundleWriter, name: str) -> Callable[[str], None]:
    return lambda reason: writer.record_section(name, "failed", reason, 0.0)


def announce(writer: BundleWriter) -> None:
    """Tell the user, and in a distributed run the run's page and torchrun too."""
    if redirected_output() is not None:
        return  # A rerun's bundle is about to be deleted.
    path = writer.path
    with contained(lambda _reason: say(printable(f"artifacts: wrote {path}"))):
        say(render_notice(BundleReader.open(path)).rstrip("\n"))
    with contained():
        if bundle := peers.own_bundle(writer):
            write_error_file(bundle)
            if run := peers.update_run_page(bundle):
                write_error_file(bundle, run)
    with contained():
        writer.commit_late_faults()
