"""The supervisor's export: a bundle for a dead script, or the rest of one that it began."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import Any

from ..._containment import Unavailable, contained, say
from ..._export import stages
from ..._export.plan import Plan
from ..._export.ranks import peers
from ..._export.ranks.symptoms import symptom_of_death, symptom_of_text
from ..._export.section_writing import store_section, write_section
from ..._host.user_files import find_project_root
from ..._process import output, start
from ..._records.environment import Threads
from ..._records.manifest import Status
from ..._scene.scene import Captured, Scene
from ..._sections.environment import section as environment_section
from ..._sections.source.section import source_of_files
from ..._sections.table import SECTIONS
from ..._storage.bundle_data import BundleData
from ..._storage.ranks.rank_bundles import HUNG
from ..._storage.reader import BundleReader
from ..._storage.writer import BundleWriter
from ..._values import jsonform
from ..._values.redaction.redactor import Redactor
from ..._values.text import printable
from ...errors import BundleError
from .death import Death, describe_death, describe_lost_error
from .script_state import ScriptState


def write_postmortem(plan: Plan, journal: ScriptState, death: Death) -> None:
    scene = _build_scene(plan, journal)
    output.read_from(lambda: death.output)
    start.read_from(lambda: journal.facts.get("start"))
    writer, done = _open_bundle(plan, journal, scene, death)
    writer.on_move = partial(stages.say_fallback, writer)
    try:
        with contained():
            environment_section.prefetch()
            stages.learn_secrets(scene)
        _write_missing_sections(done, scene, writer, journal, death)
        with contained():
            peers.note_earlier_rank(writer)
        # After the replay only the report is left, so no section was lost.
        stages.finish_bundle(writer, complete=journal.unfinished is None or "replay" in done)
    except KeyboardInterrupt:
        say(printable(f"artifacts: the export was interrupted; {writer.path} is incomplete"))
        raise
    stages.announce(writer)


def _build_scene(plan: Plan, journal: ScriptState) -> Scene:
    facts = journal.facts
    # The script may have loaded secrets into its environment, and then printed them.
    os.environ.update(facts.get("variables", {}))
    config = facts.get("config")
    return Scene(
        options=plan.options,
        redactor=Redactor([*plan.options.redact, *facts.get("redact", ())]),
        project_root=find_project_root(facts.get("script")),
        command=plan.command,
        config=None if config is None else jsonform.decode(config),
    )


def _open_bundle(
    plan: Plan, journal: ScriptState, scene: Scene, death: Death
) -> tuple[BundleWriter, set[str]]:
    """The writer, and the names of the sections that the script wrote itself."""
    if journal.unfinished is not None:
        try:
            reader = BundleReader.open(journal.unfinished["path"])
        except BundleError:  # It was deleted.
            pass
        else:
            sections = reader.manifest["sections"]
            scene.begun = BundleData(reader)
            done = set(sections)
            if journal.is_hung or reader.data("failure") is None:
                done.discard("failure")
            writer = BundleWriter.resume(reader.path, scene.redactor)
            if journal.is_hung:
                writer.update(**_identity(journal, death))
            return writer, done
    return stages.begin_bundle(plan.directory, scene, _identity(journal, death)), set()


def _identity(journal: ScriptState, death: Death) -> dict[str, Any]:
    error, symptom = None, None
    if journal.is_hung:
        error, symptom = "Hang", HUNG
    elif lost := journal.last_error:
        error, symptom = lost["type"], symptom_of_text(f"{lost['type']}: {lost['message']}")
    elif not death.is_clean_exit:
        error, symptom = death.name, symptom_of_death(death.name, death.status, death.output[0])
    seat = journal.facts.get("seat")
    with contained():
        return peers.identity(
            os.getpid(),
            tuple(seat) if seat else None,
            time=death.time,
            step=journal.heartbeat.step,
            mid_step=journal.heartbeat.is_mid_step,
            error=error,
            symptom=symptom,
        )
    return {}


def _write_missing_sections(
    done: set[str], scene: Scene, writer: BundleWriter, journal: ScriptState, death: Death
) -> None:
    error = journal.unfinished["error"] if journal.unfinished else journal.last_error
    from_journal: dict[str, Callable[[], Captured]] = {
        "failure": partial(describe_lost_error, error, death, journal, scene)
        if error and not journal.is_hung
        else partial(describe_death, death, journal, scene),
        "steps": partial(_steps, journal),
        "source": partial(_source, journal, scene),
        "environment": partial(_environment, journal, scene),
    }
    lost: tuple[Status, str]
    if journal.unfinished is not None:
        lost = ("failed", f"the script ended ({death.name}) during its export")
    else:
        lost = ("skipped", f"the script ended ({death.name}) before it could export")
    for section in SECTIONS:
        if section.name in done:
            continue
        if section.name in from_journal:
            store_section(section, from_journal[section.name], scene, writer)
        elif section.after_death:
            write_section(section, scene, writer)
        else:
            writer.record_section(section.name, *lost)
        stages.commit_sections(scene, writer)
    if "replay" not in done:
        writer.record_section("replay", *(lost if scene.options.replay else stages.REPLAY_IS_OFF))


def _steps(journal: ScriptState) -> Captured:
    if not journal.memory.points and journal.heartbeat.step is None:
        raise Unavailable("the script ended before anything was recorded")
    return Captured({**journal.steps.data(), "memory": list(journal.memory.points)})


def _source(journal: ScriptState, scene: Scene) -> Captured:
    stacks = (scene.results.get("failure") or {}).get("stacks", ())
    running = [frame["file"] for stack in stacks for frame in stack["frames"] if frame["user"]]
    return source_of_files([*running, *journal.user_files], scene.project_root)


def _environment(journal: ScriptState, scene: Scene) -> Captured:
    environment = environment_section.describe_run(scene)
    if torch := journal.facts.get("torch"):
        environment.flags, environment.threads = torch["flags"], Threads(**torch["threads"])
    return environment_section.with_text(environment)
