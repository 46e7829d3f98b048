"""What is imported when, seen from a new interpreter."""

import json
import os
import sys
from pathlib import Path

import pytest
import torch
from support import needs_pip, python, write
from support.projects import make_repository
from support.report_bundles import full_bundle
from support.stored_bundles import make_bundle

import artifacts
from artifacts import config_hash

TENSORS = "replay/tensors.safetensors"


def test_no_reading_verb_imports_torch_or_numpy():
    make_bundle(files={TENSORS: b"\0"})
    make_bundle()
    script = """
import sys
from artifacts._cli.main import main
for command in ("list", "zip 1 -o a.zip", "show a.zip", "show --json", "show --markdown",
                "open a.zip", "diff a.zip 2", "prune --keep 1"):
    assert main(command.split()) in (0, 1), command
assert not {"torch", "numpy"} & set(sys.modules)
"""
    result = python("-c", script, env={"BROWSER": "true"})
    assert result.returncode == 0, result.stderr
    assert os.listdir(".artifacts") == ["0002"]


def test_hooks_wait_for_the_script_to_import_torch():
    script = """
import sys
from artifacts._recorder import recorder
active = recorder.acquire()
assert "torch" not in sys.modules
import torch
model = torch.nn.Linear(1, 1)
model(torch.ones(1)).backward()
print(active.history.count, type(torch.__loader__).__name__)
"""
    assert python("-c", script).stdout.split() == ["1", "SourceFileLoader"]


def test_no_view_imports_torch_or_numpy():
    path = full_bundle().path
    code = f"""
import sys, artifacts
from artifacts._report import diff_page, terminal
bundle = artifacts.load({str(path)!r})
bundle.zip()
terminal.render_summary(bundle._reader)
diff_page.render_diff(artifacts.diff(bundle, bundle))
print(sorted({{"torch", "numpy"}} & set(sys.modules)))
"""

    assert python("-c", code).stdout == "[]\n"


def test_capturing_the_state_imports_neither_numpy_nor_torch():
    code = (
        "import sys; from artifacts import rng; from artifacts._torch import generators\n"
        "print(list(generators.started_state()), {'numpy', 'torch'} & set(sys.modules))"
    )
    assert python("-c", code).stdout == "['random'] set()\n"


@pytest.mark.parametrize("blocked", ["()", "('torch', 'numpy', 'pip')"])
@pytest.mark.skipif(
    sys.version_info[:3] == (3, 13, 0),
    reason="this Python raises SystemError on importing socket without a working directory",
)
def test_the_sections_need_no_torch_numpy_pip_or_working_directory(blocked):
    root = make_repository("project")
    code = f"""if True:
        import json, os, pathlib, sys
        sys.modules.update(dict.fromkeys({blocked}))
        from artifacts._records.convert import to_plain
        from artifacts._scene.scene import Options, Scene
        from artifacts._export.section_writing import write_section
        from artifacts._scene.additions import MetricAddition
        from artifacts._sections.table import SECTIONS
        from artifacts._storage.writer import BundleWriter
        from artifacts._values.redaction.redactor import Redactor
        scene = Scene(Options(), Redactor(), pathlib.Path({str(root)!r}), config={{"lr": 1}})
        scene.additions.append(MetricAddition("loss", 1.0, 0))
        writer = BundleWriter.create("out", scene.redactor)
        os.mkdir("gone"); os.chdir("gone"); os.rmdir("../gone")
        names = "rng config git metrics packages environment lock".split()
        for section in SECTIONS:
            if section.name in names:
                write_section(section, scene, writer)
        assert list(scene.results) == names, scene.results.keys()
        assert not sys.modules.get("torch") and not sys.modules.get("numpy")
        print(json.dumps(to_plain(scene.results["environment"])))
    """
    finished = python("-c", code)
    assert finished.returncode == 0, finished.stderr
    written = json.loads(finished.stdout)
    assert (written["torch"], written["cwd"], written["flags"]) == (torch.__version__, None, {})


def test_added_statuses_and_graphs_need_no_torch():
    code = (
        "import sys; from pathlib import Path;"
        "from artifacts._scene import additions, scene;"
        "from artifacts._sections.graphs import section as graphs;"
        "from artifacts._sections.parameters import section as parameters;"
        "from artifacts._values.redaction.redactor import Redactor;"
        "s = scene.Scene(scene.Options(), Redactor(), Path());"
        "s.additions.append(additions.StatusAddition('x', 'clear'));"
        "s.additions.append(additions.GraphAddition('g', 'text'));"
        "print(*parameters.capture(s).files, *graphs.capture(s).files, 'torch' in sys.modules)"
    )
    assert python("-c", code).stdout == "parameters.txt 1.g.graph.txt False\n"


def test_loading_the_tracers_keeps_the_environment_and_torch_s_logging():
    script = write(
        "first.py",
        """
        import logging, os, sys, pathlib, torch
        from artifacts._sections.graphs import section as graphs_section
        from artifacts._scene.additions import Inputs
        from artifacts._scene.scene import Options, Scene
        from artifacts._values.redaction.redactor import Redactor

        def state():
            loggers = map(logging.getLogger, ["", "torch", "torch._dynamo", "torch.export"])
            return dict(os.environ), [(logger.level, logger.handlers[:]) for logger in loggers]

        def export_reason(seconds):
            scene = Scene(Options(time_budget=seconds), Redactor(), pathlib.Path())
            scene.models["model"] = torch.nn.Linear(2, 2)
            scene.example_inputs["model"] = Inputs((torch.ones(2),))
            entries = graphs_section.capture(scene).data.graphs
            return next(entry.reason for entry in entries if entry.kind == "export")

        logging.getLogger("torch._dynamo").setLevel(logging.ERROR)
        before = state()
        assert "time budget" in export_reason(1)
        assert "torch._dynamo" not in sys.modules
        assert export_reason(600) is None
        assert state() == before
        logging.getLogger("torch._dynamo").error("still heard")
        """,
    )
    finished = python(script)
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout == ""
    assert [line.endswith("still heard") for line in finished.stderr.splitlines()] == [True]


def test_the_hash_verb_prints_the_hash_without_importing_torch():
    Path("c.yaml").write_text("lr: 1e-3\nname: café\n", encoding="utf-8")
    finished = python("-X", "importtime", "-m", "artifacts", "hash", "c.yaml")
    assert finished.stdout == config_hash({"lr": 0.001, "name": "café"}) + "\n"
    assert not {"torch", "numpy"} & set(finished.stderr.split())


def test_a_fresh_process_does_not_fail_on_the_runs_seed_nor_import_torch():
    make_repository()
    with artifacts.rng.preserve_state():
        torch.manual_seed(11)
        artifacts.export(graphs=False, replay=False)
    finished = python("-X", "importtime", "-m", "artifacts", "verify", "1")
    assert finished.returncode == 0, finished.stdout
    assert "unchecked  seed (11)" in finished.stdout
    assert not {"torch", "numpy"} & set(finished.stderr.split())


@needs_pip
def test_setuptools_still_imports_after_a_requirements_file_was_read():
    write("requirements.txt", "wheels/torch-2.7.0-cp311-cp311-linux_x86_64.whl\n")
    script = """
from pathlib import Path
from artifacts._lock.requirements import requirement_problems
assert requirement_problems([Path.cwd()], {"torch": "2.6.0"})
import setuptools
"""
    result = python("-c", script)
    assert result.returncode == 0, result.stderr
