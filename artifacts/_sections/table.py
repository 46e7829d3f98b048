"""The sections of a bundle, in the order in which each stage captures them."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Literal

from .._scene.additions import (
    Addition,
    AttachmentAddition,
    ConfigAddition,
    DatasetAddition,
    GraphAddition,
    MetricAddition,
    ModelAddition,
    OptimizerAddition,
    SourceAddition,
    StatusAddition,
)
from .._scene.scene import Captured, Scene

# Observing sections only look. They are on disk before a running one runs the user's code again.
Stage = Literal["observing", "running"]


@dataclass(frozen=True)
class Section:
    """Its record becomes data/NAME.json."""

    name: str
    # Has `capture(scene) -> Captured`, and is imported only when its turn comes.
    module: str
    stage: Stage = "observing"
    needs_torch: bool = False
    # It is captured again if one of these is added after the failure's bundle was written.
    fed_by: tuple[type[Addition], ...] = ()
    # It finds the same in any process, so the supervisor captures it for a dead script.
    after_death: bool = False
    # What a slow export says while this section runs the user's code; None if it has none to run.
    activity: Callable[[Scene], str | None] = lambda _scene: None
    # A running section that is worth capturing even where none of the user's code may run.
    also_observes: bool = False
    # A pattern for files whose numbers shift when the section is captured again.
    numbered_files: str | None = None
    # The report lists the record's fields under this, with no template of the section's own.
    heading: str | None = None

    def capture(self, scene: Scene) -> Captured:
        captured: Captured = import_module(self.module, __package__).capture(scene)
        return captured


def _playing_back(scene: Scene) -> str | None:
    return f"running the failed {work} again" if (work := scene.work_to_play_back) else None


def _tracing(scene: Scene) -> str | None:
    return "tracing the model" if scene.models and scene.options.graphs else None


_SETTINGS = (ConfigAddition, DatasetAddition)

SECTIONS = [
    Section("rng", ".rng_state"),
    Section("config", ".config", fed_by=_SETTINGS, after_death=True),
    Section("failure", ".failure.section"),
    Section("output", ".output", after_death=True),
    Section("touched", ".touched"),
    Section("start", ".start", after_death=True),
    Section("steps", ".steps", needs_torch=True),
    Section("checks", ".checks"),
    Section("collectives", ".collectives.section", needs_torch=True),
    Section("git", ".git", after_death=True),
    Section("source", ".source.section", fed_by=(SourceAddition,)),
    Section("origins", ".origins"),
    Section("model", ".model", needs_torch=True, fed_by=(ModelAddition,)),
    Section(
        "parameters",
        ".parameters.section",
        fed_by=(ModelAddition, OptimizerAddition, StatusAddition),
    ),
    Section("clues", ".clues.section", needs_torch=True),
    Section("metrics", ".metrics", fed_by=(MetricAddition,)),
    Section("attachments", ".attachments", fed_by=(AttachmentAddition,)),
    Section("packages", ".packages", after_death=True),
    Section("pins", ".pins", after_death=True),
    Section("environment", ".environment.section"),
    # Late, so that it knows the most secrets: a file that holds one gets no hash.
    Section("files_read", ".files_read", after_death=True),
    Section("lock", ".lock", fed_by=_SETTINGS, after_death=True),
    # Last, since torch takes its time over the C++ frames of a history.
    Section("allocator", ".allocator", needs_torch=True),
    Section(
        "rerun",
        ".playback.section",
        "running",
        needs_torch=True,
        activity=_playing_back,
    ),
    Section(
        "graphs",
        ".graphs.section",
        "running",
        fed_by=(GraphAddition, ModelAddition),
        activity=_tracing,
        also_observes=True,
        numbered_files="*.graph.txt",
    ),
]


def sections_of(stage: Stage) -> list[Section]:
    return [section for section in SECTIONS if section.stage == stage]
