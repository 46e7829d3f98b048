"""The supervisor's export: a bundle for a dead script, or the rest of one that it began."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ..._containment import Unavailable, contained, keep_fault, say
from ..._export import grace, stages
from ..._export.plan import Plan
from ..._export.ranks import peers
from ..._export.ranks.symptoms import symptom_of_death, symptom_of_text
from ..._export.section_writing import store_section, write_section
from ..._host import interrupts
from ..._host.user_files import find_project_root
from ..._process import output, start
from ..._process.made_settings import Heard
from ..._records.convert import from_plain
from ..._records.environment import Environment, Threads
from ..._records.failure import Failure
from ..._records.findings import Finding
from ..._records.manifest import Status
from ..._records.ranks import Symptom
from ..._records.steps import BadStep, MemorySample, Step, Steps
from ..._scene.scene import Captured, Scene
from ..._sections import checks
from ..._sections.collectives.section import of_dead_rank
from ..._sections.environment import section as environment_section
from ..._sections.packages import packages_of_dead_script
from ..._sections.source.section import source_of_files
from ..._sections.table import SECTIONS
from ..._storage.bundle_data import BundleData
from ..._storage.reader import BundleReader
from ..._storage.writer import BundleWriter
from ..._values import jsonform
from ..._values.redaction.redactor import Redactor
from ..._values.text import printable
from ...errors import BundleError
from .death import Death, describe_death, describe_lost_error
from .script_state import ScriptState


def write_postmortem(plan: Plan, state: ScriptState, death: Death) -> Path:
    scene = _build_scene(plan, state)
    output.read_from(lambda: death.output)
    start.read_from(lambda: state.start)
    writer, done = _open_bundle(plan, state, scene, death)
    _keep_script_faults(state, scene.begun)
    writer.on_move = partial(stages.say_fallback, writer)
    try:
        with contained():
            environment_section.prefetch(scene)
            stages.learn_secrets(scene)
        _write_missing_sections(done, scene, writer, state, death)
        with interrupts.allowed():
            with contained():
                peers.note_earlier_rank(writer)
            # After the replay only the report is left, so no section was lost.
            stages.finish_bundle(writer, complete=state.unfinished is None or "replay" in done)
    except KeyboardInterrupt:
        with contained():
            writer.commit()
        say(printable(f"artifacts: the export was interrupted; {writer.path} is incomplete"))
        raise
    stages.announce(writer)
    return writer.path


def _build_scene(plan: Plan, state: ScriptState) -> Scene:
    # The script may have loaded secrets into its environment, and then printed them.
    os.environ.update(state.process.variables)
    config = state.training and state.training.config
    return Scene(
        options=plan.options,
        redactor=Redactor([*plan.options.redact, *state.process.redact]),
        project_root=find_project_root(state.process.script),
        command=plan.command,
        outer_command=plan.outer_command,
        config=jsonform.decode(json.loads(config)) if config else None,
        heard=Heard(
            [*state.settings.values()], [*state.inputs.values()], state.process.reads_by_folder
        ),
    )


def _open_bundle(
    plan: Plan, state: ScriptState, scene: Scene, death: Death
) -> tuple[BundleWriter, set[str]]:
    """The writer, and the names of the sections that the script wrote itself."""
    if state.unfinished is not None:
        try:
            reader = BundleReader.open(state.unfinished.path)
        except BundleError:  # It was deleted.
            pass
        else:
            sections = reader.manifest["sections"]
            scene.begun = BundleData(reader)
            done = set(sections)
            if state.is_hung or reader.data("failure") is None:
                done.discard("failure")
            writer = BundleWriter.resume(reader.path, scene.redactor)
            if state.is_hung:
                writer.update(**_identity(state, death))
            return writer, done
    return stages.begin_bundle(plan.directory, scene, _identity(state, death)), set()


def _keep_script_faults(state: ScriptState, begun: BundleData | None) -> None:
    written = {fault["where"] for fault in begun.faults} if begun else set()
    for fault in state.faults:
        if fault["where"] not in written:
            keep_fault(fault)


def _identity(state: ScriptState, death: Death) -> dict[str, Any]:
    error: str | None = None
    symptom: Symptom | None = None
    if state.is_hung:
        error, symptom = "Hang", "hung"
    elif lost := state.last_error:
        error, symptom = lost.type, symptom_of_text(f"{lost.type}: {lost.message}")
    elif not death.is_clean_exit:
        error, symptom = death.name, symptom_of_death(death.name, death.status, death.output[0])
    with contained():
        return peers.identity(
            state.standing_process,
            state.heartbeat.collectives.seat or (state.training.seat if state.training else None),
            time=death.time,
            step=state.heartbeat.step,
            mid_step=state.heartbeat.is_mid_step,
            error=error,
            symptom=symptom,
        )
    return {}


def _write_missing_sections(
    done: set[str], scene: Scene, writer: BundleWriter, state: ScriptState, death: Death
) -> None:
    error = state.unfinished.error if state.unfinished else state.last_error
    from_state: dict[str, Callable[[], Captured]] = {
        "failure": partial(describe_lost_error, error, death, state, scene)
        if error and not state.is_hung
        else partial(describe_death, death, state, scene),
        "steps": partial(_steps, state),
        "checks": partial(_checks, state, scene),
        "collectives": partial(
            of_dead_rank, scene, state.heartbeat.collectives, os.environ, state.started
        ),
        "source": partial(_source, state, scene),
        "packages": partial(packages_of_dead_script, scene, state.process.modules),
        "environment": partial(_environment, state, scene),
    }
    lost: tuple[Status, str]
    if state.unfinished is not None:
        lost = ("failed", f"the script ended ({death.name}) during its export")
    else:
        lost = ("skipped", f"the script ended ({death.name}) before it could export")
    has_failure = "failure" in done
    for section in grace.urgent_first(SECTIONS):
        if section.name in done:
            continue
        with interrupts.allowed() if has_failure else interrupts.held():
            if section.name in from_state:
                store_section(section, from_state[section.name], scene, writer)
            elif section.after_death:
                write_section(section, scene, writer)
            else:
                writer.record_section(section.name, *lost)
        stages.commit_sections(scene, writer)
        has_failure |= section.name == "failure"
    if "environment" not in done and (environment := scene.result(Environment)):
        # Last, since it waits for collect_env, and SIGKILL may be near.
        with interrupts.allowed(), contained():
            text = environment_section.environment_text(environment, scene.packages)
            writer.write_file(environment_section.TEXT_FILE, text)
    if "replay" not in done:
        writer.record_section("replay", *(lost if scene.options.replay else stages.REPLAY_IS_OFF))


def _steps(state: ScriptState) -> Captured:
    if not state.memory.peaks and state.heartbeat.step is None:
        raise Unavailable("the script ended before anything was recorded")
    history, bad_step = state.steps.history, state.steps.first_bad_step
    return Captured(
        Steps(
            completed=state.heartbeat.step,
            recent=from_plain(list[Step], list(history.recent)),
            history=from_plain(list[Step], history.curve()),
            first_bad=None if bad_step is None else BadStep(bad_step, "loss"),
            memory=[MemorySample(peak.step, peak.rss) for peak in state.memory.peaks],
        )
    )


def _checks(state: ScriptState, scene: Scene) -> Captured:
    found = [from_plain(Finding, message.finding) for message in state.checks_found]
    return checks.of_dead_script(scene, found)


def _source(state: ScriptState, scene: Scene) -> Captured:
    stacks = (scene.result(Failure) or Failure()).stacks
    running = [frame.file for stack in stacks for frame in stack.frames if frame.user]
    return source_of_files([*running, *state.user_files], scene)


def _environment(state: ScriptState, scene: Scene) -> Captured:
    environment = environment_section.describe_run(scene)
    if training := state.training:
        environment.flags = training.torch_flags
        environment.threads = Threads(**training.torch_threads)
    return Captured(environment)
