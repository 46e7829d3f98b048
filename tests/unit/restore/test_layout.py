"""Where restored files lie, and how a rerun finds them."""

import os
import shlex
import sys
import sysconfig
from pathlib import Path
from types import ModuleType

import pytest
from support import write
from support.restoring import ROOT, bundle_of
from support.stored_bundles import edit_manifest, make_bundle

from artifacts._host.import_paths import user_import_paths

TRAIN = {"train.py": ""}


@pytest.fixture
def new():
    return Path("new").resolve()


def test_a_run_from_a_subfolder_runs_there(restore, planned, new):
    lists = f"files=[{ROOT}/a,'{ROOT}/b',{ROOT}2/c]"
    command = [f"{ROOT}/train.py", f"--out={ROOT}/out/", lists, "../run.yaml"]
    bundle = bundle_of(TRAIN, cwd=f"{ROOT}/jobs/a", command=command)
    assert shlex.split(restore(bundle).commands[-1])[-2:] == ["--cwd", f"{new}/jobs/a"]
    moved = [word.replace(f"{ROOT}/", f"{new}/") for word in command]
    for folder in ("new", "new/jobs/a"):
        plan = planned(bundle, folder)
        assert shlex.split(plan["command"])[1:] == moved
        assert plan["folder"].startswith(f"{new}/jobs/a ")


@pytest.mark.parametrize(
    ("run", "script"),
    [
        ({"cwd": "/old/work", "command": ["project/train.py"]}, "project/train.py"),
        ({"cwd": "/", "command": ["old/work/project/train.py"]}, "old/work/project/train.py"),
        ({"cwd": "/old/work/runs", "command": ["../project/train.py"]}, "project/train.py"),
        ({"read": {"/old/work/conf/run.yaml": ""}}, "project/train.py"),
        ({"start": {"import_paths": ["/old/work"]}}, "project/train.py"),
        ({"read": {"/old/work/.cache/config.json": ""}}, "train.py"),
        ({"read": {"/etc/site.yaml": ""}}, "train.py"),
        ({"cwd": "/scratch/7", "command": ["../../old/work/project/train.py"]}, "train.py"),
    ],
)
def test_the_folder_reaches_as_far_up_as_the_run_did(restore, planned, new, run, script):
    bundle = bundle_of(TRAIN, **run)
    assert restore(bundle).status == 0
    plan = planned(bundle)
    folder = plan["folder"].partition(" (")[0]
    assert Path(folder, shlex.split(plan["command"])[1]).resolve() == new / script


def test_what_lay_outside_is_found_through_arguments_and_pythonpath(restore, planned, new):
    bundle = bundle_of(
        {"src/app/main.py": "", "/old/work/lib/tools/io.py": "", "/src/torch/__init__.py": ""},
        read={"/old/work/run.yaml": ""},
        command=["-m", "app.main", "-c", "/old/work/run.yaml", "--data=/mnt/sets", "/"],
        start={"import_paths": [ROOT, f"{ROOT}/src", "/old/work/lib", "/old/unused", "/src"]},
    )
    restore(bundle)
    plan, outside = planned(bundle), new / "_outside"
    assert (
        plan["command"] == f"python -m app.main -c {outside}/old/work/run.yaml --data=/mnt/sets /"
    )
    assert plan["added to PYTHONPATH"] == f"{new}/src:{outside}/old/work/lib"
    write(outside / "mnt/sets/a.csv", "")
    assert f"--data={outside}/mnt/sets" in planned(bundle)["command"]


def test_an_older_bundle_has_its_root_and_import_paths_inferred(restore, planned, new):
    names = {"jobs/train.py": "", "src/my_app/__init__.py": "", "lib/a.py": ""}
    source = [{"path": name, "stored": f"source/{name}"} for name in names]
    source.append({"path": "/opt/x/tools/io.py", "stored": "source/_outside/tools/io.py"})
    variables = {"PYTHONPATH": "../lib:/opt/unused"}
    bundle = make_bundle(
        source={"files": source},
        files={file["stored"]: "" for file in source},
        environment={"command": ["train.py"], "cwd": f"{ROOT}/jobs", "variables": variables},
        packages={"packages": [{"name": "My-App", "editable": True}]},
    )
    restore(bundle)
    plan = planned(bundle)
    assert plan["folder"].startswith(f"{new}/jobs ")
    assert plan["added to PYTHONPATH"] == f"{new}/lib:{new}/src:{new}/_outside/opt/x"


def test_a_bundle_from_windows_is_restored(restore, planned, new):
    bundle = bundle_of(
        {"src/train.py": ""},
        root="D:\\work\\project",
        cwd="D:\\work\\project\\jobs",
        command=["..\\src\\train.py", "--out=D:\\work\\project\\out"],
        environment={"platform": "Windows-11"},
    )
    restore(bundle)
    assert planned(bundle)["command"] == f"python ../src/train.py --out={new}/out"


@pytest.mark.parametrize("folder", ["/old/a\0b", "/old/\ufffd/\0/\ufffd"])
def test_an_old_folder_that_this_system_cannot_name_has_moved(restore, planned, new, folder):
    bundle = bundle_of(TRAIN, root=folder)
    assert restore(bundle).status == 0
    assert planned(bundle)["folder"].startswith(f"{new} (the run was in")


def test_a_program_of_the_old_environment_is_taken_from_this_one(restore, planned):
    bundle = bundle_of(TRAIN, command=["/old/venv/bin/pytest", "train.py"])
    restore(bundle)
    assert planned(bundle)["command"] == f"python {sysconfig.get_path('scripts')}/pytest train.py"


@pytest.mark.parametrize(("package", "is_installed"), [("private_tool", False), ("yaml", True)])
def test_the_copy_of_an_installed_module_is_a_last_resort(restore, planned, package, is_installed):
    bundle = bundle_of({f"site-packages/{package}/cli.py": ""}, command=["-m", f"{package}.cli"])
    restore(bundle)
    assert ("added to PYTHONPATH" in planned(bundle)) != is_installed


@pytest.mark.parametrize(
    ("variable", "launcher"),
    [
        ("TORCHELASTIC_RUN_ID", "torchrun --standalone --nproc-per-node 4 -m artifacts"),
        ("SLURM_PROCID", "srun --ntasks 4 artifacts"),
        ("RANK", "artifacts"),
    ],
)
def test_ranks_are_started_by_their_launcher(restore, new, variable, launcher):
    bundle = bundle_of(
        TRAIN | {"src/a.py": ""},
        environment={"variables": {variable: "0"}},
        start={"import_paths": [f"{ROOT}/src"]},
    )
    edit_manifest(bundle, rank=0, run={"world_size": 4})
    expected = f"cd {new} && PYTHONPATH={new}/src {launcher} run train.py"
    assert restore(bundle).commands == [expected]


def test_import_paths_are_the_users_folders_and_editable_installs(monkeypatch):
    for folder in ("lib", "flat/app", "env/site-packages"):
        os.makedirs(folder)
    finder = ModuleType("__editable___app_finder")
    finder.MAPPING = {"app": os.path.abspath("flat/app")}
    monkeypatch.setitem(sys.modules, finder.__name__, finder)
    entries = ["", "lib", "absent", "env/site-packages", os.path.dirname(os.__file__), "lib/"]
    with monkeypatch.context() as patch:
        patch.setattr(sys, "path", entries)
        found = user_import_paths()
    here = os.path.realpath(".")
    assert (found[0], found[-1]) == (f"{here}/lib", f"{here}/flat")
    assert [path for path in found[1:-1] if path.startswith((here, sys.base_prefix))] == []
