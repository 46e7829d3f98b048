"""Fails a script in the test's own process, and writes only its replay."""

import runpy
import warnings
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from artifacts._containment import Unavailable
from artifacts._recorder import recorder as recording
from artifacts._records.convert import to_plain
from artifacts._replay.builder import ReplayBuilder
from artifacts._scene.discovery.completion import complete_scene
from artifacts._scene.scene import Options, Scene
from artifacts._sections.playback import section as rerun_section
from artifacts._storage.reader import BundleReader
from artifacts._storage.writer import BundleWriter
from artifacts._values.redaction.redactor import Redactor
from artifacts.bundle import Bundle

from . import write

PRELUDE = """\
import torch
import torch.nn.functional as F
from torch import nn

torch.manual_seed(1)


def train(model, loss_of, steps=3, lr=0.01):
    optimizer = torch.optim.SGD(model.parameters(), lr=lr)
    for step in range(steps):
        loss = loss_of(step)
        assert loss.isfinite(), "bad loss"
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


"""


@dataclass
class Replayed:
    record: dict[str, Any]
    bundle: Bundle
    error: BaseException
    # The script's global variables.
    script: dict[str, Any]

    def path(self, name):
        return self.bundle.path / "replay" / name

    def text(self, name):
        return self.path(name).read_text(encoding="utf-8")

    def message(self, name):
        return self.record["expected"][f"replay/{name}"]["message"]

    def variables(self, name="repro.py"):
        """The script's variables at the moment that it raised."""
        found = {"__file__": str(self.path(name))}
        try:
            exec(compile(self.text(name), name, "exec"), found)
        except Exception:
            return found
        raise AssertionError(f"{name} did not fail")


def replay_of(source, checker, *, edit_scene=None, **options):
    script = write("train.py", source)
    script.write_text(PRELUDE + script.read_text(encoding="utf-8"), encoding="utf-8")
    recorder = recording.acquire(keep_models=True)
    try:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                runpy.run_path(str(script.resolve()), run_name="training")
        except (Exception, SystemExit) as error:
            with recorder.paused():
                return _write(error, recorder, checker, edit_scene, Options(**options))
    finally:
        recording.release()
    raise AssertionError("the script did not fail")


def _write(error, recorder, checker, edit_scene, options):
    scene = Scene(options, Redactor(options.redact), Path.cwd(), error, recorder)
    complete_scene(scene)
    with suppress(Unavailable):
        rerun_section.capture(scene)
    if edit_scene is not None:
        edit_scene(scene)
    writer = BundleWriter.create("out", scene.redactor)
    record = to_plain(ReplayBuilder(scene, writer, checker).build())
    writer.write_json("data/replay.json", record)
    writer.commit(complete=True)
    entry = error.__traceback__
    while entry.tb_frame.f_globals.get("__name__") != "training":
        entry = entry.tb_next
    return Replayed(record, Bundle(BundleReader.open(writer.path)), error, entry.tb_frame.f_globals)
