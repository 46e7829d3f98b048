"""A fault of ours in the script's process reaches the bundle that the supervisor writes."""

import pytest
from support import cli, write
from support.forks import without_torch
from support.runs import bundles, only_bundle

LENIENT = {"ARTIFACTS_STRICT": ""}
FAULT = """\
import os, signal, artifacts
from artifacts._containment import contained
with contained(where="recording"):
    raise OSError("ours")
"""


def places(bundle):
    return [(fault["where"], fault["count"]) for fault in bundle.manifest["faults"]]


@pytest.mark.parametrize(
    "ending",
    [
        "os.abort()",
        "from artifacts._sections import git\n"
        "git.capture = lambda scene: signal.raise_signal(signal.SIGKILL)\n"
        "raise KeyError('k')",
    ],
    ids=["before an export", "during one"],
)
def test_a_fault_outlives_the_script_s_death(ending):
    without_torch.run(write("train.py", FAULT + ending), env=LENIENT)

    assert places(only_bundle()) == [("recording", 1)]


def test_a_fault_that_a_bundle_has_is_not_told_again():
    without_torch.run(write("train.py", FAULT + "artifacts.export()\nos.abort()"), env=LENIENT)

    assert [places(bundle) for bundle in bundles()] == [[("recording", 1)], []]


def test_the_supervisor_says_why_the_script_could_not_export():
    script = "import sys\nsys.modules['artifacts._export.stages'] = None\nraise KeyError('k')"
    cli("run", write("train.py", script), env=LENIENT)

    [fault] = only_bundle().manifest["faults"]
    assert fault["where"] == "export" and "artifacts._export.stages" in fault["error"]
