"""Makes a run's paths lead into the folder in which it runs today."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from .._values.text import well_formed
from .layout import RESTORE_FOLDER, Layout, OldPath

# Not Hydra's `~key`, nor `HEAD~1`.
_HOME = re.compile(r"""(?<![\w~.])~(?=[/\\,:;'"\]\s]|\Z)""")
# In `--data=a,b` or Hydra's `files=[a,'b']`.
_BETWEEN_PATHS = re.compile(r"""([=,\[\]'"])""")


@dataclass(frozen=True)
class Move:
    layout: Layout
    # What stands for the layout's top.
    top: Path

    @classmethod
    def to(cls, folder: Path, layout: Layout) -> Move:
        """`folder` is today's working directory. The names above it tell how much moved along."""
        for old_top in (layout.top, layout.root):
            narrowed = replace(layout, top=old_top)
            below = tuple(map(well_formed, narrowed.place(layout.cwd).parts))
            depth = len(folder.parts) - len(below)
            if depth > 0 and tuple(map(well_formed, folder.parts[depth:])) == below:
                return cls(narrowed, Path(*folder.parts[:depth]))
        return cls(replace(layout, top=layout.cwd), folder)

    @property
    def is_restored(self) -> bool:
        return os.path.isdir(self.top / RESTORE_FOLDER)

    def path(self, old: OldPath) -> str:
        return as_on_disk(str(self.top / self.layout.place(old)), self.top)

    def word(self, word: str) -> str:
        """Of the command."""
        name, equals, value = word.partition("=")
        # One path, though it has a comma or a bracket in it.
        for prefix, path in (("", word), (name + equals, value)):
            if (new := self._moved(path)) and os.path.exists(new):
                return with_home(prefix) + new
        parts = _BETWEEN_PATHS.split(word)
        moved = [self._moved(part) for part in parts]
        if not any(moved):
            return with_home(word)
        return "".join(new or with_home(part) for part, new in zip(parts, moved, strict=True))

    def _moved(self, name: str) -> str | None:
        """A path into the old project moves with it, unless only the old one has the file.

        Any other moves if it was restored, and is not a folder that this machine has too.
        """
        layout = self.layout
        old = layout.typed(name)
        is_inside = old.is_relative_to(layout.top)
        is_split = ".." in name and not (is_inside and layout.cwd.is_relative_to(layout.top))
        # A relative path holds, unless it leads between the project and what lay outside.
        if not old.name or not (layout.is_absolute(name) or is_split):
            return None
        new = self.path(old) + ("/" if name.endswith("/") else "")
        here = os.path.join(self.path(layout.cwd), with_home(name))
        is_here = os.path.exists(as_on_disk(here, self.top))
        projects = [folder for folder in (layout.root, layout.cwd) if folder.name]
        if is_inside and any(map(old.is_relative_to, projects)):
            return new if os.path.exists(new) or not is_here else None
        return new if os.path.isfile(new) or (os.path.isdir(new) and not is_here) else None


def with_home(text: str) -> str:
    return _HOME.sub(lambda _: os.path.expanduser("~"), text)


def as_on_disk(path: str, folder: Path) -> str:
    """A bundle has U+FFFD for each byte that is not UTF-8. The one name that fits tells which."""
    parts = path.split(os.sep)
    for index, part in enumerate(parts):
        if "\ufffd" in part:
            with suppress(OSError, ValueError):
                names = os.listdir(folder / os.sep.join([*parts[:index], ""]))
                fitting = [name for name in names if well_formed(name) == part]
                if len(fitting) == 1:
                    parts[index] = fitting[0]
    return os.sep.join(parts)
