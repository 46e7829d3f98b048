"""`artifacts demo`: fail a small training run, and export its bundle."""

import argparse
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

from .._containment import say
from .._export.plan import Plan
from .._host.scratch import ScratchFolder
from .._launcher.command import Launch, launcher_command
from .._launcher.handing_down import Settings
from .._scene.scene import Options
from .._storage.layout import DEFAULT_DIRECTORY
from ..errors import ArtifactsError

_SCRIPT = Path(__file__).with_name("demo_training.py")
_UNCAUGHT_ERROR = 1


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"The bundle goes to ./{DEFAULT_DIRECTORY}."


def run(args: argparse.Namespace) -> int:
    if find_spec("torch") is None:
        raise ArtifactsError("the demo trains a model, and torch is not installed")
    say("artifacts: training a small classifier whose code has a bug; it is meant to fail")
    plan = Plan.create(DEFAULT_DIRECTORY, Options())
    with ScratchFolder("demo") as folder:
        # Outside the package, so that the report treats it as the user's code.
        plan.command = [str(shutil.copyfile(_SCRIPT, folder / "train.py"))]
        command = launcher_command(Settings(plan, None), Launch(watches_children=False), None)
        try:
            status = subprocess.run(command, check=False).returncode
        except KeyboardInterrupt:
            return 130
    if status != _UNCAUGHT_ERROR:
        raise ArtifactsError(f"the demo's script ended with status {status}, not with its error")
    say("\nOpen the report with `artifacts open`. For your own script: `artifacts run train.py`.")
    return 0
