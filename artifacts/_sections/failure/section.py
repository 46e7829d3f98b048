"""The failure: what was raised, where in the user's code, and inside which module."""

from __future__ import annotations

import sys
import threading
import traceback
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..._containment import contained
from ..._host.sites import Site, is_user_file
from ..._host.tracebacks import entries, error_chain
from ..._host.user_files import relative_name
from ..._records.failure import Failure, StepSource
from ..._records.values import ValueSummary
from ..._scene.inspector import Inspector
from ..._scene.live_frames import ModuleCall, callers, chain_positions, module_calls, raised_through
from ..._scene.scene import Captured, Inputs, Scene
from ..._torch.modules import argument_names, module_names, named_arguments, unwrap
from ..._values import peek
from .error_tree import ErrorTree, syntax_error_site
from .first_error import first_error
from .frame_locals import learn_secrets
from .traceback_text import plain_traceback, python_traceback

MAX_SECONDS = 5.0
MAX_INPUTS = 30


def original_error(exception: BaseException) -> BaseException:
    """Hydra prints the user's error and calls `sys.exit(1)`; this is the error behind that."""
    if isinstance(exception, SystemExit) and exception.__context__ is not None:
        for entry in entries(exception)[-1:]:
            if str(entry.tb_frame.f_globals.get("__name__")).partition(".")[0] == "hydra":
                return exception.__context__
    return exception


def capture(scene: Scene) -> Captured:
    error = scene.exception
    if error is None:
        return Captured(None)
    inspector = Inspector(scene.redactor, min(MAX_SECONDS, scene.options.time_budget))
    learn_secrets(chain_positions(error), scene.redactor)
    names: dict[int, str] = {}
    with contained():
        names = module_names(scene.models)
    failure = Failure(kind="exit" if isinstance(error, SystemExit) else "exception")
    # The module's inputs are worth the most, so they get their share of the time first.
    if call := _failing_call(error, names):
        module = unwrap(call.module)
        failure.module, failure.module_type = names.get(id(module)), peek.type_name(module)
        failure.module_inputs = _summarize_inputs(module, call.inputs or Inputs(), inspector)
    tree = ErrorTree(scene, inspector, names)
    failure.exception = described = tree.describe(error)
    failure.type = "SystemExit" if isinstance(error, SystemExit) else described.type
    failure.message, failure.note = described.message, _note(tree)
    if site := _user_site(error):
        failure.file = relative_name(site.file, scene.project_root)
        failure.line, failure.function = site.line or None, site.function
    with contained():
        failure.first = first_error(error, failure, scene, inspector)
    failure.step, failure.step_source = _completed_steps(scene)
    failure.exit_code, failure.thread = _exit_code(error), _thread_name(error)
    hangs = any(inspector.hangs(linked) for linked in error_chain(error))
    text = None if hangs else python_traceback(error, scene.redactor)
    return Captured(failure, {"traceback.txt": text or plain_traceback(described)})


def _user_site(error: BaseException) -> Site | None:
    """The innermost line of the user's own code, else of any code."""
    for linked in error_chain(error):
        unparsed = syntax_error_site(linked)
        if unparsed and is_user_file(unparsed[0]):
            return Site(*unparsed, "<module>")
        for position in reversed(raised_through(linked)):
            if position.is_user:
                return position.site
    # A traceback ends where the error was caught, which may be inside a library that was called.
    candidates = [position for position in callers() if position.is_user] or raised_through(error)
    return candidates[-1].site if candidates else None


def _failing_call(error: BaseException, names: Mapping[int, str]) -> ModuleCall | None:
    """The innermost call to a part of a model, else to any module, such as the criterion."""
    unnamed = None
    for linked in error_chain(error):
        for call in reversed(module_calls(raised_through(linked))):
            if id(unwrap(call.module)) in names:
                return call
            unnamed = unnamed or call
    return unnamed


def _summarize_inputs(module: Any, given: Inputs, inspector: Inspector) -> list[ValueSummary]:
    inputs = list(named_arguments(argument_names(module), given.args, given.kwargs).items())
    return [inspector.summary(name, value) for name, value in inputs[:MAX_INPUTS]]


def _completed_steps(scene: Scene) -> tuple[int | None, StepSource | None]:
    # Without torch, the recorder has had nothing to count.
    if scene.recorder is not None and scene.recorder.observer is not None:
        return scene.recorder.step, "recorder"
    counts = []
    for optimizer in scene.optimizers:
        state = peek.attributes(optimizer).get("state")
        for entry in list(state.values()) if isinstance(state, dict) else ():
            if isinstance(entry, dict) and "step" in entry:
                # A count on a device that has faulted cannot be read.
                with suppress(TypeError, ValueError, OverflowError, RuntimeError):
                    counts.append(int(entry["step"]))
    return (max(counts), "optimizer") if counts else (None, None)


def _exit_code(error: BaseException) -> int | None:
    if not isinstance(error, SystemExit):
        return None
    if error.code is None:
        return 0
    return int(error.code) if isinstance(error.code, int) else 1


def _thread_name(error: BaseException) -> str | None:
    """Known if the error was caught in the thread that exports it."""
    thread = threading.current_thread()
    if thread is threading.main_thread() or error.__traceback__ is None:
        return None
    ours = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return thread.name if error.__traceback__.tb_frame in ours else None


def _note(tree: ErrorTree) -> str | None:
    notes = []
    if edited := tree.edited_files:
        notes.append(
            f"Edited since it was imported: {', '.join(edited)}."
            " The lines shown may not be the ones that ran."
        )
    if count := tree.frames_without_locals:
        notes.append(f"The locals of {count} frames were left out to keep the export short.")
    return " ".join(notes) or None
