"""The `start` section: how the run began, for `artifacts rerun` to begin the same way."""

import sys
from dataclasses import replace

from .._containment import Unavailable
from .._process.start import read_noted
from .._scene.scene import Captured, Scene


def capture(scene: Scene) -> Captured:
    start = read_noted()
    if start is None:
        raise Unavailable("the start is recorded under `artifacts run`, `with` and `install()`")
    # Any other `~` in the recorded command stands for the home folder.
    words = scene.command or sys.orig_argv
    shown = scene.redactor.argv(words)
    typed = [word for word, same in zip(words, shown, strict=True) if "~" in word and word == same]
    return Captured(replace(start, typed_with_tilde=typed))
