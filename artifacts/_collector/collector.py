"""The ways in from Python: DebugArtifacts, export() and install()."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, SupportsFloat, SupportsIndex, TypeVar, cast

from .._containment import describe, is_strict, note_fault, say
from .._export.exported_failures import current_failure, is_failure
from .._export.plan import Plan, choose_directory
from .._own_imports.scope import own_imports
from .._process import start
from .._process.rerun_watch import redirected_output
from .._scene.additions import (
    Addition,
    AttachmentAddition,
    ConfigAddition,
    DatasetAddition,
    GraphAddition,
    ModelAddition,
    OptimizerAddition,
    StatusAddition,
)
from .._scene.scene import Options
from .._storage.layout import DEFAULT_DIRECTORY
from ..errors import ArtifactsError
from . import arguments, nesting
from .decorating import decorate
from .hooks import Hooks, is_reimporting_main
from .metric_limit import add_point

if TYPE_CHECKING:
    from torch import nn
    from torch.optim import Optimizer

    from ..bundle import Bundle

_Function = TypeVar("_Function", bound=Callable[..., Any])


class DebugArtifacts:
    """Collects what a bundle should hold, and exports it.

    As a `with` block or a decorator it records steps, exports on failure and re-raises.

    Args:
        output_directory: Where numbered bundles go.
        model, optimizer, config: Found from the failure's frames when left out.
        dataset: A file, folder or tensors, for the lock's checksum.
        graphs, replay: With both False, none of your code is run again.
        always: Export when the block ends without an error, too.
        sync: On a GPU, read the gradients before each update, at the cost of a sync.
        checksums: Put checksums of the model and dataset into the lock.
        time_budget: Seconds for each piece of work that runs your code again.
        max_tensor_mb: The most tensor data that the replay may save.
        redact: Regular expressions for more text to remove.
        check: Also look for bugs that raise nothing. Implies `always`.
        silence: Ids of warnings about things that you meant.
    """

    def __init__(
        self,
        output_directory: str | os.PathLike[str] = DEFAULT_DIRECTORY,
        *,
        model: nn.Module | None = None,
        optimizer: Optimizer | list[Optimizer] | None = None,
        config: object = None,
        dataset: object = None,
        graphs: bool = Options.graphs,
        replay: bool = Options.replay,
        always: bool = Options.always,
        sync: bool = Options.sync,
        checksums: bool = Options.checksums,
        time_budget: float = Options.time_budget,
        max_tensor_mb: float = Options.max_tensor_mb,
        redact: str | Iterable[str] = Options.redact,
        check: bool = Options.check,
        silence: str | Iterable[str] = Options.silence,
    ) -> None:
        options = arguments.options(
            graphs=graphs,
            replay=replay,
            always=always,
            sync=sync,
            checksums=checksums,
            time_budget=time_budget,
            max_tensor_mb=max_tensor_mb,
            redact=redact,
            check=check,
            silence=silence,
        )
        directory = arguments.directory(output_directory)
        self._plan = Plan.create(redirected_output() or directory, options)
        if model is not None:
            self.add_model(model)
        if optimizer is not None:
            for checked in arguments.optimizers(optimizer):
                self._add(OptimizerAddition(checked))
        if config is not None:
            self.add_config(config)
        if dataset is not None:
            self._add(DatasetAddition(arguments.dataset(dataset)))

    def _add(self, addition: Addition) -> None:
        # An export that runs the failed step again would repeat that step's additions.
        if not nesting.is_exporting():
            self._plan.additions.append(addition)

    def add_source_code(self, source: object) -> None:
        """Add text, a function, a class, a module, an nn.Module instance or a Path."""
        from .._sections.source.added_source import snapshot_source

        with own_imports():
            self._add(snapshot_source(source))

    def add_parameter_status(self, name: str, status: str) -> None:
        """Add a line to parameters.txt, beside the statuses that are worked out."""
        self._add(StatusAddition(arguments.text("name", name), arguments.text("status", status)))

    def add_graph(self, name: str, graph: object) -> None:
        """Add a graph as it is now. A name may repeat; files are numbered in the order added."""
        from .._sections.graphs.graph_formats import graph_text

        with own_imports():
            self._add(GraphAddition(arguments.text("a graph's name", name), graph_text(graph)))

    def add_model(
        self, model: nn.Module, *, name: str = "model", example_inputs: object = None
    ) -> None:
        """Add a model, in place of an earlier one of that name. The first is the root.

        `example_inputs` is one argument, a tuple of them, or a mapping of keyword arguments.
        """
        name = arguments.text("a model's name", name)
        addition = ModelAddition(
            name, arguments.model(model), arguments.example_inputs(example_inputs)
        )
        additions = self._plan.additions
        for index, earlier in enumerate(additions):
            if isinstance(earlier, ModelAddition) and earlier.name == name:
                additions[index] = addition
                return
        additions.append(addition)

    def add_config(self, config: object) -> None:
        """Set the config: a mapping, dataclass, Namespace or the like, or a file's path."""
        from .._scene.config import read_config

        with own_imports():
            self._add(ConfigAddition(read_config(config)))

    def add_attachment(self, name: str, data: bytes | str | os.PathLike[str]) -> None:
        """Add bytes, text, or a file, which is read at the export."""
        self._add(
            AttachmentAddition(
                arguments.text("an attachment's name", name), arguments.attachment(data)
            )
        )

    def add_metric(
        self, name: str, value: SupportsFloat, *, step: SupportsIndex | None = None
    ) -> None:
        """Add one point of a curve that the report plots."""
        point = arguments.metric(name, value, step)
        if not nesting.is_exporting():
            add_point(self._plan, point)

    def _set_context(self, integration: str, facts: Mapping[str, Any]) -> None:
        """For integrations: plain data that goes into `scene.context[integration]`."""
        self._plan.context[integration] = dict(facts)

    def export(self, *, exception: BaseException | None = None) -> Bundle:
        """Write a bundle for `exception`, else the one being handled, else the last uncaught one.

        A failure that has a bundle already gets that one back, with what was added since.
        """
        if nesting.is_exporting():
            raise ArtifactsError("export() was called by code that an export is running again")
        failure = arguments.exception(exception)
        if failure is None:
            failure = current_failure()
        from .._storage.containers import Folder
        from .._storage.reader import BundleReader
        from ..bundle import Bundle

        plans = nesting.open_plans(self._plan)
        try:
            return Bundle(BundleReader.open(nesting.export(plans, failure, requested=True)))
        except Exception as error:
            # Raising from the user's `except` block would put our error in the place of theirs.
            if failure is None or is_strict():
                raise
            note_fault(error, "export")
            say(f"artifacts: the export failed: {describe(error)}")
            unwritten = choose_directory(plans) / "not-written"
            return Bundle(BundleReader(unwritten, Folder(unwritten)))

    def uninstall(self) -> None:
        """Undo the `install()` that returned this collector."""
        global _installed
        if _installed is not None and _installed[0] is self:
            hooks, _installed = _installed[1], None
            hooks.remove()
            start.end_block(self)

    def __enter__(self) -> DebugArtifacts:
        nesting.enter(self._plan)
        if not nesting.is_exporting():
            start.begin_block(self)
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        frames: TracebackType | None,
    ) -> None:
        try:
            if error is not None and is_failure(error):
                nesting.on_failure(self._plan, error)
            elif error is None or isinstance(error, SystemExit):
                nesting.on_success(self._plan)
        finally:
            nesting.leave(self._plan)
            if not nesting.is_exporting():
                start.end_block(self)

    def __call__(self, function: _Function) -> _Function:
        if isinstance(function, type) or not callable(function):
            raise arguments.wrong_type("what DebugArtifacts decorates", "a function", function)
        return cast(_Function, decorate(function, self))


_installed: tuple[DebugArtifacts, Hooks] | None = None


def export(
    directory: str | os.PathLike[str] = DEFAULT_DIRECTORY,
    *,
    exception: BaseException | None = None,
    **options: Any,
) -> Bundle:
    """Export the exception being handled, else the last uncaught one, else the state as it is.

    Takes the keyword arguments of `DebugArtifacts`, such as `model`, `optimizer` and `config`.
    """
    return DebugArtifacts(directory, **options).export(exception=exception)


def install(
    output_directory: str | os.PathLike[str] = DEFAULT_DIRECTORY, **options: Any
) -> DebugArtifacts:
    """Record steps from now on, and export on any uncaught error, in any thread.

    Takes the arguments of `DebugArtifacts`, and returns the collector. A second call returns the
    same collector, with what the call adds.
    """
    global _installed
    collector = DebugArtifacts(output_directory, **options)
    if is_reimporting_main():
        return collector
    if _installed is not None and nesting.times_open(_installed[0]._plan):
        earlier = _installed[0]
        nesting.enter(collector._plan, whole_process=True)
        earlier._plan.absorb(collector._plan)
        nesting.leave(collector._plan)
        return earlier
    _installed = (collector, Hooks(collector._plan))
    start.begin_block(collector)
    return collector
