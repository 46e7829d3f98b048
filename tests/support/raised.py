"""Real errors, raised inside the test's own process, and their scenes."""

import importlib.util
import sys
from pathlib import Path

from . import scenes, write


def scene_of(exception=None, **given):
    return scenes.scene_of(exception=exception, **given)


def caught(function, *args, **kwargs):
    """The error that a call raises, with no frame of the test's in its traceback."""
    try:
        function(*args, **kwargs)
    except BaseException as error:
        return error.with_traceback(error.__traceback__.tb_next)
    raise AssertionError("the call raised nothing")


def script_error(source, name="train.py"):
    """Run a script as the user's, and return what it raises."""
    path = write(Path.cwd() / name, source)
    code = compile(path.read_bytes(), str(path), "exec")
    return caught(exec, code, {"__name__": "script", "__file__": str(path)})


def import_file(path, monkeypatch):
    path = Path(path).absolute()
    spec = importlib.util.spec_from_file_location(f"user_{path.stem}", path)
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, module)
    spec.loader.exec_module(module)
    return module
