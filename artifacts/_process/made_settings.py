"""The run's settings, taken when they are made: later the script may change or drop them."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any

from .._host.hydra_job import Job
from .._host.imports import when_imported
from .._host.stand_ins import OnReturn, StandIns, passes_call_on
from .._host.touched import files, folder_counts, inputs
from .._host.touched.callers import NotTheRuns, is_our_work, module_of, package_of, site_behind
from .._own_imports.scope import own_imports
from .._values import peek
from ..errors import ConfigError

if TYPE_CHECKING:
    from .._records.config import SourceKind

ARGUMENTS = "arguments"


@dataclass
class Settings:
    """One source of a config."""

    name: str
    kind: SourceKind
    # Plain data, or an object that is read at the export.
    values: Any
    # What the command line set: by key, the value and its default.
    changed: dict[str, list[Any]] = field(default_factory=dict)
    # Keys that their maker knows to be new in each run.
    unsteady: list[str] = field(default_factory=list)
    # For a variable of the script: lower is likelier to describe the whole run.
    rank: list[int] = field(default_factory=list)
    # The model's own config or the script's constants, which count if there is nothing else.
    is_last_resort: bool = False

    @property
    def key(self) -> str:
        """A run has many files, and one source of each other kind."""
        return self.name if self.kind == "file" else self.kind

    @classmethod
    def of_job(cls, job: Job) -> Settings:
        changed = {key: [value, None] for key, value in job.overrides().items()}
        return cls("hydra", "hydra", job, changed, job.unsteady_keys())


@dataclass
class Heard:
    """What the run read and made while a collector was open."""

    settings: list[Settings] = field(default_factory=list)
    inputs: list[inputs.Input] = field(default_factory=list)
    folders: dict[str, int] = field(default_factory=dict)


# A file's name is its absolute path here.
made: dict[str, Settings] = {}
listeners: list[Callable[[Settings], None]] = []
# What the subcommands of the parser at work have set.
_changed_below: dict[str, list[Any]] = {}
_stand_ins = StandIns()
_undo = ExitStack()
_has_watched = False


def add(settings: Settings) -> None:
    made[settings.key] = settings
    for listener in listeners:
        listener(settings)


def heard() -> Heard | None:
    """None if no collector has been open."""
    if not _has_watched:
        return None
    return Heard(list(made.values()), list(inputs.listed.values()), folder_counts.totals())


def watch() -> None:
    global _has_watched
    _has_watched = True
    made.clear()
    for module, path, on_return in _MAKERS:
        _undo.callback(when_imported(module, partial(_listen, module, path, on_return)))
    _undo.callback(_stand_ins.remove)


def stop_watching() -> None:
    _undo.close()


def _listen(module: str, path: str, on_return: OnReturn) -> None:
    class_name, _, name = path.rpartition(".")
    owner = sys.modules[module]
    # A project may have a module of that name.
    if (owner := peek.attribute(owner, class_name) if class_name else owner) is not None:
        _stand_ins.listen(owner, name, partial(_if_the_runs, on_return))


def _if_the_runs(on_return: OnReturn, caller: FrameType, *args: Any, **kwargs: Any) -> None:
    with suppress(NotTheRuns, ConfigError):
        if not is_our_work():
            site_behind(caller)
            on_return(caller, *args, **kwargs)


def plain(value: Any) -> Any:
    """The run is under way, so none of the value's own code runs."""
    with own_imports():
        from .._values.config.plain import to_plain

        return value.settings() if type(value) is Job else to_plain(value, passive=True)


def _add_arguments(values: Any, changed: dict[str, list[Any]], *, is_typed: bool = True) -> None:
    """A script may parse its command line in parts, as to find a file of defaults first.

    A parse of other words, such as none to get the defaults, leaves what was typed alone.
    """
    earlier = made.get(ARGUMENTS) or Settings(ARGUMENTS, "arguments", {})
    if isinstance(values, dict):
        if not is_typed:
            values = {k: v for k, v in values.items() if k in changed or k not in earlier.changed}
        kept = {key: pair for key, pair in earlier.changed.items() if key not in values}
        add(Settings(ARGUMENTS, "arguments", earlier.values | values, kept | changed))


def _on_argparse(
    caller: FrameType, result: Any, parser: Any, args: Any = None, *_rest: Any, **_named: Any
) -> None:
    outer: FrameType | None = caller
    is_nested = False
    while outer is not None and (module_of(outer) == "argparse" or passes_call_on(outer)):
        is_nested |= "parse_known" in outer.f_code.co_name
        outer = outer.f_back
    if package_of(outer) == "hydra":
        return
    values = plain(peek.attributes(result[0]))
    words = args if type(args) in (list, tuple) else sys.argv[1:]
    changed = _changed(parser, values, [word for word in words if type(word) is str])
    _changed_below.update(changed)
    if not is_nested:
        changed = {key: pair for key, pair in _changed_below.items() if key in values}
        _add_arguments(values, changed, is_typed=list(words) == sys.argv[1:])
        _changed_below.clear()


def _changed(parser: Any, values: dict[str, Any], words: list[str]) -> dict[str, list[Any]]:
    typed = [word.partition("=")[0] for word in words if word.startswith("-") and word.strip("-")]
    found = {}
    for action in getattr(parser, "_actions", ()):
        names = action.option_strings
        # A long flag may be cut short, and a short one joined to its value.
        is_typed = not names or any(
            name.startswith(word) or word[:2] == name for name in names for word in typed
        )
        if is_typed and action.dest in values:
            value, default = values[action.dest], plain(action.default)
            if str(value) != str(default):
                found[action.dest] = [value, default]
    return found


def _on_jsonargparse(caller: FrameType, result: Any, *_args: Any, **_named: Any) -> None:
    if package_of(caller) != "jsonargparse":
        _add_arguments(plain(result.as_dict()), {})


def _on_click(
    _caller: FrameType, _result: Any, _command: Any, ctx: Any, *_: Any, **__: Any
) -> None:
    _add_arguments(plain(ctx.params), {})


def _on_tyro(_caller: FrameType, result: Any, *_args: Any, **_named: Any) -> None:
    """Given a function, it returns that function's result instead."""
    if peek.class_attribute(type(result), "__dataclass_fields__"):
        _add_arguments(plain(result), {})


def _on_absl(_caller: FrameType, _result: Any, flags: Any, *_args: Any, **_named: Any) -> None:
    by_module = flags.flags_by_module_dict()
    own = (flag for name in by_module if not name.startswith("absl.") for flag in by_module[name])
    _add_arguments(plain({flag.name: flag.value for flag in own}), {})


def _on_compose(
    _caller: FrameType, result: Any, _name: Any = None, overrides: Any = None, *_: Any, **__: Any
) -> None:
    """Outside a job. The last one counts."""
    if type(getattr(made.get("hydra"), "values", None)) is not Job:
        pairs = (text.partition("=") for text in overrides or () if type(text) is str)
        changed = {key.lstrip("+~"): [value, None] for key, _, value in pairs}
        add(Settings("hydra", "hydra", plain(result), changed))


def _on_yaml(_caller: FrameType, result: Any, stream: Any = None, *_: Any, **__: Any) -> None:
    """YAML readers disagree, as on `1e-3`, so the file alone does not tell what the run got."""
    entry = inputs.listed.get(files.last_read() or "")
    if entry is None or entry.content is None or any("hydra" in n for n in entry.libraries):
        return
    if type(stream) in (str, bytes):
        text = stream if type(stream) is bytes else stream.encode(errors="replace")
        is_from_it = text.split() == entry.bytes.split()
    else:
        name = stream.name if type(stream).__module__ == "_io" and hasattr(stream, "name") else None
        is_from_it = type(name) is str and os.path.abspath(name) == entry.path
    if is_from_it:
        add(Settings(entry.path, "file", plain(result)))


_MAKERS: list[tuple[str, str, OnReturn]] = [
    ("argparse", "ArgumentParser.parse_known_args", _on_argparse),
    ("argparse", "ArgumentParser.parse_known_intermixed_args", _on_argparse),
    ("jsonargparse", "ArgumentParser.parse_args", _on_jsonargparse),
    ("click", "Command.parse_args", _on_click),
    ("tyro", "cli", _on_tyro),
    ("absl.flags", "FlagValues.__call__", _on_absl),
    ("hydra", "compose", _on_compose),
    ("yaml", "load", _on_yaml),
]
