"""The IPython extension behind `%load_ext artifacts`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .._containment import describe, say
from .._export.exported_failures import is_failure
from .._host.tracebacks import entries
from .._process import output
from .._recorder import recorder
from .._storage.layout import DEFAULT_DIRECTORY
from .._values import peek
from .._values.text import printable
from ._watch import Settings, Watch, harmless

__all__ = ["load_ipython_extension", "unload_ipython_extension"]

_MAX_CELL_CHARACTERS = 2**20


class _Extension:
    """One recorder for as long as it is loaded, and one watch for each cell that is running."""

    def __init__(self, shell: Any) -> None:
        self._shell = shell
        self._settings = Settings("ipython", DEFAULT_DIRECTORY)
        self._recorder = recorder.acquire()
        self._recorder.add_listener(self._on_progress)
        # Cells nest under `%%capture`. The first is the one that is loading us, if any.
        self._cells = [Watch(self._settings)]
        self._has_run_before_cell = False
        self._cell_ran_model = False
        self._last_failure: tuple[tuple[str, str], Path] | None = None
        shell.events.register("pre_run_cell", self._before_cell)
        shell.events.register("post_run_cell", self._after_cell)

    def remove(self) -> None:
        self._shell.events.unregister("pre_run_cell", self._before_cell)
        self._shell.events.unregister("post_run_cell", self._after_cell)
        self._close_cells()
        self._recorder.remove_listener(self._on_progress)
        recorder.release()

    def _close_cells(self) -> None:
        while self._cells:
            self._cells.pop().close()

    def _on_progress(self) -> None:
        """The steps are those of the latest cell that ran a model, until the next does."""
        if self._cells and not self._cell_ran_model:
            self._cell_ran_model = True
            recorder.restart()

    def _before_cell(self, info: Any) -> None:
        if not self._has_run_before_cell:  # Loaded from a config file, no cell ended that watch.
            self._has_run_before_cell = True
            self._close_cells()
        if not self._cells:
            self._cell_ran_model = False
            # IPython puts the streams' `write` back after each cell, so every cell taps it anew.
            output.stop_keeping()
        self._cells.append(Watch(self._settings))

    def _after_cell(self, result: Any) -> None:
        self._recorder.rest()
        # A cancelled cell has no result, and a blank one has no `pre_run_cell`.
        source = getattr(getattr(result, "info", None), "raw_cell", None)
        if not self._cells or (source is not None and not source.strip()):
            return
        cell = self._cells.pop()
        last_failure, self._last_failure = self._last_failure, None
        try:
            error = getattr(result, "error_in_exec", None)
            if error is None:
                if self._cell_ran_model:
                    self._note_cells(cell, result)
                    cell.export_ending()
            elif _deserves_bundle(error):
                failure = (source or "", describe(error))
                if last_failure and last_failure[0] == failure and last_failure[1].is_dir():
                    say(printable(f"artifacts: the same failure as in {last_failure[1]}"))
                    self._last_failure = last_failure
                elif path := self._export(cell, result, error):
                    self._last_failure = (failure, path)
        finally:
            cell.close()

    def _export(self, cell: Watch, result: Any, error: BaseException) -> Path | None:
        if not self._cell_ran_model:
            # Steps from an earlier cell did not cause this, and are not worth running again.
            recorder.restart()
            if not _came_through_torch(error):
                cell.leave_user_code_alone()
        self._note_cells(cell, result)
        return cell.export_failure(error)

    def _note_cells(self, cell: Watch, result: Any) -> None:
        with harmless():
            cell.note(cell=getattr(result, "execution_count", None))
            cell.collector.add_attachment("cells.py", _history(self._shell))


def _deserves_bundle(error: BaseException) -> bool:
    """Not a typo in the code or in a magic, the stop button, or a deliberate exit."""
    is_typo = isinstance(error, SyntaxError) or peek.inherits(error, "IPython", "UsageError")
    return isinstance(error, Exception) and is_failure(error) and not is_typo


def _came_through_torch(error: BaseException) -> bool:
    modules = (str(entry.tb_frame.f_globals.get("__name__")) for entry in entries(error))
    return any(name.partition(".")[0] == "torch" for name in modules)


def _history(shell: Any) -> str:
    """This session's cells as typed, in the order in which they ran; the oldest give way."""
    cells: list[str] = []
    room = _MAX_CELL_CHARACTERS
    typed = getattr(shell.history_manager, "input_hist_raw", ())
    for number, source in reversed(list(enumerate(typed))):
        if source.strip() and len(source) <= room:
            room -= len(source)
            cells.append(f"# %% In [{number}]\n{source}\n")
    return "\n".join(reversed(cells))


_loaded: dict[Any, _Extension] = {}


def load_ipython_extension(shell: Any) -> None:
    if shell not in _loaded:
        _loaded[shell] = _Extension(shell)


def unload_ipython_extension(shell: Any) -> None:
    if shell in _loaded:
        _loaded.pop(shell).remove()
