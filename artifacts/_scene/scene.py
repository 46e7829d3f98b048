"""What a section is given, and what it hands back."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from .additions import Addition, Inputs

if TYPE_CHECKING:
    from torch import nn
    from torch.optim import Optimizer

    from .._host.installed import InstalledPackage
    from .._playback.playbacks import Playbacks
    from .._process.made_settings import Heard, Settings
    from .._recorder.observer import Observer
    from .._recorder.recorder import Recorder
    from .._records.fields import SectionRecord
    from .._storage.bundle_data import BundleData
    from .._values.redaction.redactor import Redactor
    from .failed_work import FailedWork
    from .read_files import ReadFile

_Addition = TypeVar("_Addition", bound=Addition)
_Record = TypeVar("_Record", bound="SectionRecord")


@dataclass(frozen=True)
class Options:
    graphs: bool = True
    replay: bool = True
    always: bool = False
    sync: bool = False
    checksums: bool = False
    time_budget: float = 20.0
    max_tensor_mb: float = 256.0
    redact: tuple[str, ...] = ()
    check: bool = False
    silence: tuple[str, ...] = ()

    @property
    def may_run_user_code(self) -> bool:
        return self.graphs or self.replay


@dataclass
class Scene:
    """The live objects of one export."""

    options: Options
    redactor: Redactor
    project_root: Path
    exception: BaseException | None = None
    # Whether the script is known to end after this export.
    is_final: bool = False
    recorder: Recorder | None = None
    # The first model is the root: names under it carry no prefix.
    models: dict[str, nn.Module] = field(default_factory=dict)
    example_inputs: dict[str, Inputs] = field(default_factory=dict)
    optimizers: list[Optimizer] = field(default_factory=list)
    # The config that was given, and the one in sight if none was.
    config: Any = None
    found_config: Settings | None = None
    heard: Heard | None = None
    dataset: Any = None
    command: list[str] | None = None
    outer_command: str | None = None
    # All that the open collectors were given, from the outermost in.
    additions: list[Addition] = field(default_factory=list)
    # Facts from an integration, by its name: {"lightning": {"batch_idx": 7}}.
    context: dict[str, Any] = field(default_factory=dict)
    # Left by earlier sections for later ones.
    results: dict[str, Any] = field(default_factory=dict)
    # The bundle so far, if this export amends one or finishes a dead script's.
    begun: BundleData | None = None
    # The texts of its numbered files, which an amendment has removed to number them anew.
    renumbered: dict[str, str] = field(default_factory=dict)
    # The given config as plain data, and the sources of one that was not, once they are read.
    settings: Any = None
    sources: list[Settings] | None = None
    unparsed_configs: list[str] = field(default_factory=list)
    playbacks: Playbacks | None = None

    def added(self, kind: type[_Addition]) -> list[_Addition]:
        return [addition for addition in self.additions if isinstance(addition, kind)]

    def result(self, kind: type[_Record]) -> _Record | None:
        """An earlier section's record, or None if that section has none."""
        if kind.section not in self.results and self.begun is not None:
            return self.begun.section(kind.section, kind)
        found = self.results.get(kind.section)
        return found if isinstance(found, kind) else None

    @cached_property
    def packages(self) -> list[InstalledPackage]:
        """Listed once, since several sections need them and it takes a while."""
        from .._host.installed import installed_packages

        return installed_packages()

    @cached_property
    def read_files(self) -> list[ReadFile]:
        from .read_files import classify

        inputs = self.heard.inputs if self.heard else []
        return classify(inputs, self.project_root, self.command_line)

    @property
    def command_line(self) -> list[str]:
        """From the script's name on."""
        words = [str(word) for word in self.command or sys.argv]
        return words[1:] if words[:1] == ["-m"] else words

    @property
    def work_to_play_back(self) -> FailedWork | None:
        """None for a failure before the first call to a model, unless torch refused a call."""
        return self._failed_work or ("step" if self.example_inputs else None)

    @cached_property
    def _failed_work(self) -> FailedWork | None:
        from .failed_work import failed_work

        return failed_work(self.exception, self.observer)

    @property
    def observer(self) -> Observer | None:
        """None unless a recorder is on and the run has imported torch."""
        return None if self.recorder is None else self.recorder.observer

    @property
    def root_model(self) -> nn.Module | None:
        return next(iter(self.models.values()), None)


@dataclass
class Captured:
    """A section's output: the record `data` becomes data/NAME.json; `files` keep their names."""

    data: Any = None
    files: dict[str, str | bytes | Path] = field(default_factory=dict)


class Redacted(str):
    """Text made from redacted data. Read as text, its layout could pass for one more secret."""
