"""Fails a script in the test's own process, and reads the replay that its export wrote."""

import json
import runpy
import traceback
import warnings
from dataclasses import dataclass
from typing import Any

import artifacts

from . import TIME_BUDGET, write
from .shortcuts import only_final_views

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
    bundle: artifacts.Bundle
    error: BaseException
    # The script's global variables.
    script: dict[str, Any]

    @property
    def reason(self):
        return self.record["reason"]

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


def replay_of(source, **options):
    script = write("train.py", source)
    script.write_text(PRELUDE + script.read_text(encoding="utf-8"), encoding="utf-8")
    options = {"graphs": False, "time_budget": TIME_BUDGET, **options}
    with artifacts.DebugArtifacts("out", **options) as debug, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            runpy.run_path(str(script.resolve()), run_name="training")
        except (Exception, SystemExit) as error:
            with only_final_views():
                bundle = debug.export()
            record = json.loads((bundle.path / "data" / "replay.json").read_bytes())
            return Replayed(record, bundle, error, _script_globals(error))
    raise AssertionError("the script did not fail")


def _script_globals(error):
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return next(frame.f_globals for frame in frames if frame.f_globals["__name__"] == "training")
