"""The `start` section: how the run began, for `artifacts rerun` to begin the same way."""

import os
import sys
from dataclasses import replace
from pathlib import Path

from .._containment import Unavailable
from .._host.user_files import relative_name
from .._process.start import read_noted
from .._scene.scene import Captured, Scene

# By these, rootutils, pyrootutils and pyprojroot find the project's folder.
_ROOT_MARKERS = (".project-root", ".here")


def capture(scene: Scene) -> Captured:
    start = read_noted()
    if start is None:
        raise Unavailable("the process was not watched from its start")
    # Any other `~` in the recorded command stands for the home folder.
    words = scene.command or sys.orig_argv
    shown = scene.redactor.argv(words)
    typed = [word for word, same in zip(words, shown, strict=True) if "~" in word and word == same]
    markers = _root_markers(scene.project_root)
    return Captured(replace(start, typed_with_tilde=typed, root_markers=markers))


def _root_markers(root: Path) -> list[str]:
    paths = (folder / name for folder in (root, *root.parents[:2]) for name in _ROOT_MARKERS)
    return [relative_name(str(path), root) for path in paths if os.path.isfile(path)]
