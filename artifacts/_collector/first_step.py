"""Notes the script's config variable at its first step, since its function may return."""

from __future__ import annotations

import sys
from dataclasses import replace
from types import FrameType

from .._containment import contained
from .._host.touched.callers import is_our_work
from .._own_imports.scope import own_imports
from .._process import made_settings
from .._recorder import recorder
from ..errors import ConfigError

# Reading a frame's variables would refresh the dict that `locals()` gave the script.
_TAKES_LOCALS = frozenset({"locals", "vars", "exec", "eval"})


def watch() -> None:
    """Also for the next of a process's many runs: a cell, a test or a sweep's job."""
    made_settings.made.pop("script", None)
    if (active := recorder.active()) is not None:
        active.remove_listener(_on_first_beat)
        active.add_listener(_on_first_beat)


def _on_first_beat() -> None:
    if (active := recorder.active()) is not None:
        active.remove_listener(_on_first_beat)
    if not is_our_work():
        with contained(), own_imports():
            _note_config()


def _note_config() -> None:
    from .._scene.discovery.configs import choose_config
    from .._scene.live_frames import callers
    from .._scene.visible_values import script_globals, sightings

    positions = [place for place in callers() if _may_read(place.frame)]
    found = choose_config(sightings(positions), None, script_globals(positions))
    if found is not None and found.key not in made_settings.made:
        try:
            made_settings.add(replace(found, values=made_settings.plain(found.values)))
        except ConfigError:  # The export meets it again, and gives the reason.
            return


def _may_read(frame: FrameType) -> bool:
    return sys.version_info >= (3, 13) or _TAKES_LOCALS.isdisjoint(frame.f_code.co_names)
