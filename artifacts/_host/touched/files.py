"""Hears of opened files, of those that are then run, and of the classes that pickle loads."""

import os
import sys
import threading
from contextlib import ExitStack, suppress
from types import CodeType, FrameType

from ..imports import when_imported
from ..sites import is_user_file, note_module_start
from ..stand_ins import StandIns
from . import inputs, record
from .callers import NotTheRuns, is_our_work, module_of, own_line, site_behind
from .paths import users_path
from .record import FileUse, Unpickled

_CONFIG_SUFFIXES = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg", ".py", ".gin", ".txt")
_STARTS_EMPTY = os.O_TRUNC | os.O_EXCL


class _Thread(threading.local):
    last_read: str | None = None


_thread = _Thread()
_undo = ExitStack()


def watch() -> None:
    """safetensors opens its files in native code, which raises no event."""
    stand_ins = StandIns()

    def listen() -> None:
        stand_ins.listen(sys.modules["safetensors.torch"], "load_file", _on_native_load)

    _undo.callback(when_imported("safetensors.torch", listen))
    _undo.callback(stand_ins.remove)


def stop_watching() -> None:
    _undo.close()


def _on_native_load(
    caller: FrameType, _result: object, filename: object = None, *_: object, **__: object
) -> None:
    with suppress(NotTheRuns):
        if not is_our_work():
            on_open(caller, filename, "r", os.O_RDONLY)


def on_open(caller: FrameType, file: object, mode: str | None, flags: int) -> None:
    if isinstance(file, int) or _is_no_use_of_a_file(caller, mode):
        return
    site, path = site_behind(caller), users_path(file)
    is_read = not flags & (os.O_WRONLY | _STARTS_EMPTY)
    if is_read:
        _thread.last_read = path
    if path is None:
        return
    use = FileUse(path, site)
    if is_read:
        _note_read(use)
        inputs.note_read(path, caller)
    if flags & (os.O_WRONLY | os.O_RDWR):
        record.writes.put(path, use)


def _is_no_use_of_a_file(caller: FrameType, mode: str | None) -> bool:
    """`mode` is None for `os.open`."""
    module = module_of(caller)
    if module in ("shutil", "os"):  # A folder, named relative to a descriptor that we are not told.
        return mode is None
    if module == "tempfile":  # The folder, for an opener that then names the file.
        return mode is not None
    return module == "tokenize"  # Source lines for a warning or a traceback.


def _note_read(use: FileUse) -> None:
    configs, entry = record.config_reads, (next(record.ticks), use)
    has_room = len(configs) < record.MAX_CONFIGS
    if use.path in configs or (has_room and use.path.lower().endswith(_CONFIG_SUFFIXES)):
        configs[use.path] = entry
    else:
        record.other_reads.put(use.path, entry)


def on_compile(caller: FrameType, source: object, _filename: object) -> None:
    """As in `exec(open(path).read())`."""
    is_run = own_line(caller) and "exec" in caller.f_code.co_names
    if is_run and type(source) is bytes and _thread.last_read:
        inputs.note_run(_thread.last_read, caller, source)


def on_exec(caller: FrameType, code: object) -> None:
    """A file that is loaded by its path need never appear in `sys.modules`."""
    if type(code) is not CodeType or code.co_name != "<module>":
        return
    note_module_start(code.co_filename)
    loader = caller.f_back
    is_imported = loader and loader.f_back and loader.f_back.f_code.co_name == "_load_unlocked"
    if (
        not is_imported
        and is_user_file(code.co_filename)
        and (path := users_path(code.co_filename))
    ):
        inputs.note_run(path, caller)


def last_read() -> str | None:
    return _thread.last_read


def on_find_class(caller: FrameType, module: object, name: object) -> None:
    known = record.unpickled
    if type(module) is not str or type(name) is not str:
        return
    if (module, name) not in known and len(known) < record.MAX_CLASSES:
        known[module, name] = Unpickled(module, name, site_behind(caller), _thread.last_read)


def forget_last_reads() -> None:
    global _thread
    _thread = _Thread()
