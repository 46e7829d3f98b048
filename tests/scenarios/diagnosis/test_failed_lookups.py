"""What was asked for, against what exists: names, modules, files and versions."""

import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest
import torch
from support.diagnosed import causes, text_of
from support.explained import assert_explained, bundle_of


@pytest.mark.parametrize(
    ("script", "origin", "facts"),
    [
        ("d = {'lr': 1, 'weight_decay': 2}\nd['weightdecay']", 2, ["nearest is 'weight_decay'"]),
        ("d = {'model': {'depth': 2}}\nd['depth']", 2, ["`d['model']['depth']`"]),
        ("d = {'0': 'cat'}\nd[0]", 2, ["keys are of type str"]),
        ("d = {'cat': 0}\nd['\\ufeffcat']", 2, ["byte order mark"]),
        ("import os\nos.environ['LOCAL_RANK']", 2, ["`torchrun`"]),
        ("def fit(data, epochs): ...\nfit(1, epoch=2)", 2, ["no keyword `epoch`", "`epochs`"]),
        ("def fit(data): ...\nfit(1, 2)", 2, ["fewer arguments by position", "on line 1"]),
        ("def fit(data, *, lr=1): ...\nfit(1, 2)", 2, ["fewer arguments by position"]),
        ("fast = False\nif fast:\n    step = 1\nstep", 1, ["did not run, since `fast` is false"]),
        ("def f():\n    return 1, 2, 3\na, b = f()", 2, ["has 3 items"]),
        ("c = {'net': {}, 'optim': {'lr': 1}}\nc['net']['lr']", 1, ["at `c['optim']['lr']`"]),
        ("import xml\nxml.dom", 2, ["`import xml.dom`"]),
    ],
)
def test_a_lookup(script, origin, facts):
    assert_explained(bundle_of(script), "failed-lookup", origin, *facts)


def test_a_registry_whose_entry_was_never_imported():
    files = {"heads.py": "HEADS = {}\n", "wide.py": "import heads\n@heads.add\nclass Wide: ...\n"}
    bundle = bundle_of("import heads\nheads.HEADS['Wide']", files)
    assert "`wide.py` would register it, and was never imported" in text_of(causes(bundle)[0])


def test_a_call_that_had_to_come_first():
    script = """
        import torch.distributed as dist
        WORKERS = 1
        if WORKERS > 1:
            dist.init_process_group("gloo")
        dist.get_world_size()
    """
    assert_explained(bundle_of(script), "failed-lookup", 2, "`WORKERS > 1` is false")


@pytest.mark.parametrize(
    ("script", "files", "facts"),
    [
        ("import skvideo", {}, ["is not installed in this Python"]),
        (
            "import foo_net",
            {"requirements.txt": "six\nfoo-net==2\n"},
            ["requirements.txt (line 2)"],
        ),
        ("import tracker", {"lib/tracker/core.py": ""}, ["`lib` is not on `sys.path`"]),
        ("import nms", {"nms.pyx": ""}, ["has not been built", "`nms.pyx`"]),
        ("import ctypes; ctypes.CDLL('libnone.so.1')", {}, ["shared library"]),
        ("from . import net", {}, ["relative import"]),
    ],
)
def test_a_module(script, files, facts):
    assert_explained(bundle_of(script, files), "missing-module", None, *facts)


def test_a_submodule_that_was_not_checked_out():
    Path("extern/ops").mkdir(parents=True)
    bundle = bundle_of("from extern.ops import fast", {".gitmodules": "\tpath = extern/ops\n"})
    assert_explained(bundle, "missing-module", None, "git submodule update")


def test_a_file_that_shadows_a_library():
    bundle = bundle_of("import wave\nwave.open('a.wav')", {"wave.py": ""})
    assert_explained(bundle, "failed-lookup", ("wave.py", None), "shadows")


def test_a_missing_file_and_the_one_that_was_meant():
    script = "ROOT = 'data'\nNAME = 'trian.txt'\nopen(f'{ROOT}/{NAME}')"
    bundle = bundle_of(script, {"data/train.txt": "a"})
    assert_explained(bundle, "missing-file", 2, "nearest name there is `data/train.txt`")


def test_a_file_that_a_failed_command_was_to_make():
    script = "import os\nos.system('cp no-such-file words.txt')\nopen('words.txt')"
    assert_explained(bundle_of(script), "missing-file", 2, "exited with code 1")


def test_an_unrelated_quiet_failure_is_only_a_warning():
    bundle = bundle_of("import os\nos.system('exit 3')\nraise RuntimeError('stop')")
    assert [(one["id"], one["severity"]) for one in bundle["findings"]] == [
        ("quiet-failure", "warning")
    ]


@pytest.mark.parametrize(
    ("damage", "said"),
    [
        (lambda whole: whole[: len(whole) // 2], "truncated zip archive"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\n", "git-lfs pointer"),
        (lambda _: b"<!DOCTYPE html><html>", "web page"),
        (lambda _: b"", "empty"),
    ],
)
def test_a_damaged_checkpoint(damage, said):
    torch.save({"weight": torch.ones(100)}, "net.pt")
    Path("net.pt").write_bytes(damage(Path("net.pt").read_bytes()))
    bundle = bundle_of("import torch\ntorch.load('net.pt')")
    assert_explained(bundle, "bad-file", ("net.pt", None), said)


@pytest.mark.parametrize(
    ("option", "kind"), [("", "version-change"), (", weights_only=True", "bad-file")]
)
def test_a_checkpoint_that_weights_only_refuses(option, kind):
    torch.save({"root": Path("data")}, "net.pt")
    cause = causes(bundle_of(f"import torch\ntorch.load('net.pt'{option})"))[0]
    assert cause["id"] == kind
    assert "weights_only" in cause["summary"] and "PosixPath" in text_of(cause)


def test_a_known_removal():
    bundle = bundle_of("import collections\ncollections.Mapping")
    assert_explained(bundle, "version-change", None, "was removed in Python 3.10")


def test_the_user_s_own_name_is_not_taken_for_a_removal():
    bundle = bundle_of("class Trainer:\n    def __init__(self): ...\nTrainer(gpus=1)")
    assert_explained(bundle, "failed-lookup", 3, "no keyword `gpus`")


@pytest.mark.parametrize(("pin", "kind"), [("3.10", "version-change"), (None, "failed-lookup")])
def test_a_version_is_blamed_only_against_a_pin(pin, kind):
    requirements = f"PyYAML=={pin or version('PyYAML')}\n"
    bundle = bundle_of("import yaml\nyaml.read", {"requirements.txt": requirements})
    said = "requirements.txt (line 1) pins 3.10" if pin else "the project's requirements allow"
    assert_explained(bundle, kind, None, f"This calls PyYAML {version('PyYAML')}", said)


def test_without_a_pin_the_commit_s_date_is_given():
    git = ["git", "-c", "user.name=a", "-c", "user.email=a@example.com"]
    subprocess.run([*git, "init", "-q"], check=True)
    commit = ["commit", "-q", "--allow-empty", "-m", "a", "--date", "2019-05-06T12:00:00"]
    subprocess.run([*git, *commit], check=True)
    assert_explained(bundle_of("import yaml\nyaml.read"), "failed-lookup", None, "2019-05-06")


def test_names_that_were_joined_without_a_separator():
    bundle = bundle_of("folder = 'data'\nopen(folder + 'a.txt')", {"data/a.txt": "a"})
    assert_explained(bundle, "missing-file", 1, "`data/a.txt` exists", "`os.path.join`")


def test_a_pickle_that_names_a_module_which_is_off_the_path():
    files = {"net.pkl": "czoo\nNet\n.", "upstream/zoo.py": ""}
    bundle = bundle_of("import pickle\npickle.load(open('net.pkl', 'rb'))", files)
    assert_explained(bundle, "missing-module", None, "`upstream` is not on", "`net.pkl` holds")


def test_a_state_dict_that_is_taken_for_a_model():
    torch.save(torch.nn.Linear(1, 1).state_dict(), "net.pt")
    bundle = bundle_of("import torch\nmodel = torch.load('net.pt')\nmodel.eval()")
    assert_explained(bundle, "failed-lookup", 2, "`load_state_dict`")
