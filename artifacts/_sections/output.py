"""The `output` section: output.log."""

from __future__ import annotations

import re

from .._process.output import KEPT_CHARACTERS, read_kept
from .._records.output import Output
from .._scene.scene import Captured, Scene
from .._values.text import as_displayed

# A slow export reports its progress before it has come to this section.
_OWN_PROGRESS = re.compile(r"^artifacts: writing a bundle \(Ctrl-C stops it\).*\n", re.MULTILINE)
_OTHER_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


def as_shown(output: bytes) -> str:
    """Roughly what a terminal would show, less our own progress."""
    text = as_displayed(output.decode("utf-8", "replace"))
    return _OWN_PROGRESS.sub("", _OTHER_CONTROLS.sub("", text))


def capture(scene: Scene) -> Captured:
    output, truncated = read_kept()
    text = scene.redactor.text(as_shown(output))
    if truncated or len(text) > KEPT_CHARACTERS:
        truncated = True
        text = text[-KEPT_CHARACTERS:]
        text = text.partition("\n")[2] or text
    return Captured(Output(truncated), {"output.log": text})
