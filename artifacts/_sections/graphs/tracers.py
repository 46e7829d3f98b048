"""Runs the tracers on a borrowed model, within one time budget."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from ..._containment import Unavailable, describe
from ..._host.budget import OutOfTime, time_limit
from ..._host.forking import own_fork
from ..._host.tracebacks import ran_out_of_memory
from ..._playback import conditions, sandbox
from ..._playback.playbacks import list_ops
from ..._playback.weight_guard import protect_weights
from ..._records.graphs import GraphKind
from ..._scene.additions import Inputs
from ..._scene.scene import Scene
from ..._torch import compile_internals, internals
from ..._torch.modules import communicates, module_names, unwrap
from . import graph_dumps
from .graph_formats import graph_text

# No tracer may take all that is left, or one that hangs would cost the later ones too.
_LARGEST_SHARE = 0.6
_GRACE = 1.3
# After its share and the grace, until a tracer in a child of its own is killed.
_SECONDS_TO_KILL = 2.0
_SHORTEST_TRY = 0.05
_SECONDS_TO_LOAD_EXPORT = 2.0
_STOPPED = "stopped at the end of its share of the time budget"
_NO_INPUTS = "no example inputs were found; pass them to add_model(model, example_inputs=...)"


class Result(NamedTuple):
    text: str | None = None
    reason: str | None = None


class _Deadline(TorchFunctionMode):
    """Stops a tracer between two torch calls, where it expects errors.

    `time_limit` is only the last resort, for code that calls no torch function: it strikes
    anywhere, and torch aborts the process over an error in some of its native callbacks.
    """

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._end = time.monotonic() + seconds

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if time.monotonic() > self._end:
            raise OutOfTime
        return func(*args, **(kwargs or {}))


class Tracers:
    """Holds the deadline that all models of a scene share."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._deadline = time.monotonic() + scene.options.time_budget

    def run(self, name: str) -> Iterator[tuple[GraphKind, Result]]:
        model = unwrap(self._scene.models[name])
        inputs = self._scene.example_inputs.get(name)
        refusal = communicates(model)
        yield "ops", self._ops(name, model, inputs, refusal)
        if refusal is not None:
            refused = Result(reason=refusal)
            yield from (("fx", refused), ("export", refused), ("torchscript", refused))
        elif isinstance(model, torch.jit.ScriptModule):
            opaque = Result(reason="the model is a ScriptModule, which this tracer cannot read")
            yield from (("fx", opaque), ("export", opaque))
            yield "torchscript", _outcome(lambda: graph_text(model))
        else:
            yield "fx", self._run_tracer(model, inputs, graph_dumps.fx)
            obstacle = self._try_forward(model, inputs)
            yield "export", self._export(model, inputs, obstacle)
            yield "torchscript", self._torchscript(model, inputs, obstacle)

    def _ops(
        self, name: str, model: nn.Module, inputs: Inputs | None, refusal: str | None
    ) -> Result:
        scene = self._scene
        if scene.playbacks is not None and scene.models[name] is scene.root_model:
            return Result(scene.playbacks.listing())
        if refusal is not None or inputs is None:
            return Result(reason=refusal or _NO_INPUTS)
        if (obstacle := self._out_of_memory() or self._out_of_time()) is not None:
            return Result(reason=obstacle)

        call = (model, inputs.args, inputs.kwargs, module_names(scene.models))
        return _outcome(lambda: list_ops(*call, self._wants_gradients(model), self._share()))

    def _try_forward(self, model: nn.Module, inputs: Inputs | None) -> str | None:
        """Why tracing on these inputs is futile. A plain call is the cheapest way to find out."""
        if inputs is None:
            return _NO_INPUTS
        obstacle = self._out_of_memory()
        return obstacle or self._run_tracer(model, inputs, graph_dumps.forward).reason

    def _export(self, model: nn.Module, inputs: Inputs | None, obstacle: str | None) -> Result:
        obstacle = obstacle or self._load_export()
        if obstacle is not None:
            return Result(reason=obstacle)
        return self._run_tracer(model, inputs, graph_dumps.export)

    def _load_export(self) -> str | None:
        """Do the first export's many imports without a time limit: half an import is for good."""
        if "torch.export._trace" not in sys.modules and self._share() < _SECONDS_TO_LOAD_EXPORT:
            return "too little of the time budget was left to load torch.export"

        def warm_up() -> str:
            with sandbox.borrowed(()), compile_internals.logging_preserved():
                return graph_dumps.export_something_small()

        return self._out_of_time() or _outcome(warm_up).reason

    def _torchscript(self, model: nn.Module, inputs: Inputs | None, obstacle: str | None) -> Result:
        scripted = self._run_tracer(model, inputs, graph_dumps.script)
        if scripted.text is not None:
            return scripted
        traced = Result(reason=obstacle)
        if obstacle is None:
            traced = self._run_tracer(model, inputs, graph_dumps.trace)
        if traced.text is not None:
            heading = f"# One traced call. Scripting failed: {scripted.reason}"
            return Result(f"{heading}\n\n{traced.text}")
        if scripted.reason == traced.reason:
            return scripted
        return Result(reason=f"script: {scripted.reason}; trace: {traced.reason}")

    def _run_tracer(
        self,
        model: nn.Module,
        inputs: Inputs | None,
        dump: Callable[[nn.Module, Inputs | None], str],
    ) -> Result:
        if (late := self._out_of_time()) is not None:
            return Result(reason=late)
        seconds = self._share()
        calls_forward = dump is not graph_dumps.script
        if calls_forward and (refusal := conditions.current().refusal):
            return Result(reason=refusal)

        def trace() -> str:
            # The limit is innermost, so that it never interrupts the clean-up around it.
            with sandbox.borrowed([model, *self._scene.models.values()]), internals.eager_only():
                compile_internals.shed_compile_wrappers(model)
                copies = sandbox.stand_in(inputs)
                with (
                    protect_weights(),
                    torch.set_grad_enabled(self._wants_gradients(model)),
                    compile_internals.logging_preserved(),
                    compile_internals.tracer_state_preserved(),
                    sandbox.calling_user_code() if calls_forward else nullcontext(),
                    _Deadline(seconds),
                    time_limit(seconds * _GRACE),
                ):
                    return dump(model, copies)

        started = time.monotonic()
        result = _apart(trace, seconds * _GRACE + _SECONDS_TO_KILL)
        # Native code turns the interruption into errors of its own.
        if result.text is None and time.monotonic() - started >= seconds:
            return Result(reason=_STOPPED)
        return result

    def _wants_gradients(self, model: nn.Module) -> bool:
        """Not if the run's last pass went without: a graph would keep every activation."""
        observer = self._scene.observer
        passes = [] if observer is None else [observer.current, observer.previous]
        calls = next((found.module_calls for found in passes if found and found.module_calls), [])
        return model.training and (not calls or any(call.grad_enabled for call in calls))

    def _share(self) -> float:
        return _LARGEST_SHARE * (self._deadline - time.monotonic())

    def _out_of_time(self) -> str | None:
        if self._share() >= _SHORTEST_TRY:
            return None
        return f"the time budget of {self._scene.options.time_budget:g} s was used up"

    def _out_of_memory(self) -> str | None:
        if ran_out_of_memory(self._scene.exception):
            return "the run was out of memory, so the model was not called again"
        return None


def _apart(trace: Callable[[], str], seconds: float) -> Result:
    """Where we can fork, each tracer starts from the same state, and takes no other down."""
    if not own_fork.is_this_process():
        return _outcome(trace)
    from ..._playback.forked import fork_for_torch

    terms = conditions.current()
    try:
        with fork_for_torch(trace) as child:
            result, terms.refusal = child.call(_outcome_and_refusal, seconds=seconds)
    except Unavailable as reason:
        return Result(reason=str(reason))
    return result


def _outcome_and_refusal(trace: Callable[[], str]) -> tuple[Result, str | None]:
    return _outcome(trace), conditions.current().refusal


def _outcome(work: Callable[[], str]) -> Result:
    """Tracers fail on many healthy models, and in every way; none of that is a fault of ours."""
    try:
        return Result(work())
    except OutOfTime:
        return Result(reason=_STOPPED)
    except Unavailable as reason:
        return Result(reason=str(reason))
    except (Exception, SystemExit) as error:
        return Result(reason=describe(error))
