"""The audit hook, which is on from the first collector's start to the last one's end."""

import sys
from collections.abc import Callable
from functools import cache

from . import children, files, folder_counts, folders, imports, inputs, record
from .callers import is_our_work

_Handlers = dict[str, Callable[..., None]]

# Each takes the calling frame, then the event's arguments.
_HANDLERS: _Handlers = {
    "open": files.on_open,
    "compile": files.on_compile,
    "exec": files.on_exec,
    "pickle.find_class": files.on_find_class,
    "os.listdir": folders.on_list,
    "os.scandir": folders.on_list,
    "os.walk": folders.on_walk,
    "pathlib.Path.walk": folders.on_walk,
    "glob.glob/2": folders.on_glob,
    "pathlib.Path.glob": folders.on_path_glob,
    "pathlib.Path.rglob": folders.on_path_rglob,
    "import": imports.on_import,
    "subprocess.Popen": children.on_popen,
}
# A hook cannot be removed, so this is emptied instead.
_active: _Handlers = {}
# A forked child inherits the count, and so goes on recording.
_holders = 0
# The recorder puts Dynamo's switch here: torch 2.6 would compile the handlers with the user's code.
set_compile_callback: Callable[[object], object] | None = None


def acquire() -> bool:
    """Returns whether this starts the record."""
    global _holders
    _holders += 1
    if _holders == 1:
        record.clear()
        inputs.clear()
        folder_counts.is_wanted = True
        files.forget_last_reads()
        _add_hook()
        children.watch()
        files.watch()
        imports.watch()
        _active.update(_HANDLERS)
    return _holders == 1


def release() -> bool:
    """Returns whether this ends the record."""
    global _holders
    _holders -= 1
    if not _holders:
        _active.clear()
        children.stop_watching()
        files.stop_watching()
        imports.stop_watching()
        folder_counts.is_wanted = False
    return not _holders


@cache
def _add_hook() -> None:
    sys.addaudithook(hear)


def hear(event: str, arguments: tuple[object, ...], active: _Handlers = _active) -> None:
    """Every `id()` comes through here. `active` is bound early, since globals go at shutdown."""
    if event in active:
        # An error here would be the user's call's. Not `contained()`, which needs stack room.
        try:
            switch = set_compile_callback
            compiler = switch(None) if switch else None
            try:
                if not is_our_work():
                    active[event](sys._getframe(1), *arguments)
            finally:
                if switch:
                    switch(compiler)
        except Exception:
            return
