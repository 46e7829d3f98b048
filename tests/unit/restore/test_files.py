"""What is written, and what is said to be lacking."""

import codecs
import errno
import hashlib
import json
import os
import shlex
import subprocess
from pathlib import Path

import pytest
from support import FIXTURES, write
from support.restoring import ROOT, bundle_of
from support.stored_bundles import contents, make_bundle, write_zip

from artifacts._restore import copies
from artifacts._restore.content import is_redacted_from
from artifacts._restore.destination import Destination

TRAIN = {"train.py": "pass\n"}


def restored(folder="new"):
    return {k: v for k, v in contents(folder).items() if not k.startswith(".restore/")}


def test_files_get_their_true_names_back(restore):
    source = {"train.py": "a = 1\n", "my models/ünet (2).py": "b = 2\n"}
    printed = restore(bundle_of(source, read={".hydra/run.yaml": "lr: 3\n"}))
    assert printed.status == 0
    assert printed.out.startswith(
        f"Restored 2 source files and 1 config in {Path('new').resolve()}."
    )
    assert restored() == {
        ".hydra/run.yaml": b"lr: 3\n",
        "my models/ünet (2).py": b"b = 2\n",
        "train.py": b"a = 1\n",
    }


def test_the_sample_of_format_1_is_restored(restore, planned):
    bundle = FIXTURES / "format-1/bundle.zip"
    printed = restore(bundle)
    assert (printed.status, list(restored())) == (0, ["train.py"])
    assert any("does not list the files that the run read" in n for n in printed.under("Notes"))
    assert "torch==2.13.0\n" in Path(shlex.split(printed.commands[0])[-1]).read_text()
    assert planned(bundle)["command"] == "python train.py"


def test_an_older_bundle_gives_its_config_and_last_reads(restore):
    config = {"config": {"lr": 3}, "source": "../conf/run.json"}
    reads = {"last_reads": [{"path": "conf/run.json"}, {"path": "data/a.csv"}]}
    printed = restore(bundle_of(TRAIN, cwd=f"{ROOT}/jobs", config=config, touched=reads))
    assert json.loads(restored()["conf/run.json"]) == {"lr": 3}
    assert printed.under("Data files") == ["data/a.csv (the run tried to read it)"]


def test_source_is_encoded_as_its_coding_line_says(restore):
    text = "# -*- coding: latin-1 -*-\nname = 'café'\n"
    restore(bundle_of({"train.py": text, "odd.py": "# coding: rot13\né"}))
    assert restored() == {
        "train.py": text.encode("latin-1"),
        "odd.py": "# coding: rot13\né".encode(),
    }


@pytest.mark.parametrize(
    "saved",
    [
        "name: café\r\nlr: 3\r\n".encode("utf-8-sig"),
        "name: café\nlr: 3\n".encode("latin-1"),
        "name: café\r\nlr: 3\r\n".encode("utf-16"),
        codecs.BOM_UTF16_BE + "name: café\n".encode("utf-16-be"),
    ],
)
def test_a_config_comes_back_byte_for_byte(restore, saved):
    restore(bundle_of(TRAIN, read={"run.yaml": saved}))
    assert restored()["run.yaml"] == saved


def test_data_is_listed_where_the_rerun_will_look(restore):
    digest = hashlib.sha256(b"").hexdigest()
    files = [
        {"path": "data/train.bin", "size": 2_000_000, "sha256": digest},
        {"path": "out/last.pt", "kind": "checkpoint", "written": True},
        {"path": ".env", "kind": "credentials", "size": 20},
        {"path": "big.json", "kind": "config", "reason": "too large"},
        {"path": "/mnt/sets/a.csv"},
        {"path": "/old/work/shared/b.csv"},
        {"path": "/srv/c.csv"},
    ]
    folders = [{"path": "images", "reads": 1200}]
    hub = [{"id": "distilgpt2", "revision": "2290a62"}]
    record = {"files": files, "folders": folders, "hub": hub}
    printed = restore(bundle_of(TRAIN, command=["train.py", "-d=/mnt/sets"], files_read=record))
    assert printed.status == 0
    assert printed.under("Data files") == [
        f"data/train.bin (2 MB, sha256 {digest[:12]})",
        ".env (credentials, 20 B)",
        "big.json (config)",
        "/mnt/sets/a.csv, there or as _outside/mnt/sets/a.csv",
        "/old/work/shared/b.csv, or ../shared/b.csv if the run's path to it is relative",
        "/srv/c.csv",
        "images/ (a folder, with 1,200 reads of files in it)",
    ]
    assert printed.under("From the Hugging Face Hub") == ["model distilgpt2, revision 2290a62"]


def test_redacted_values_are_listed_by_place(restore):
    source = """import os
password = "hunter2-and-more"
os.environ["OWN"] = os.environ["DATA_DIR"] + os.environ["OWN"] + os.environ["LOCAL_RANK"]
os.getenv("HF_TOKEN"), os.getenv("OPTIONAL")
"""
    bundle = bundle_of(
        {"train.py": source},
        read={"run.yaml": "root: ${oc.env:RUNS}\r\napi_key: x8Fq2LmZ90ab\r\n"},
        command=["train.py", "--token", "[REDACTED]"],
        environment={"variables": {"NCCL_ID": "hunter2-and-more", "OMP_NUM_THREADS": "1"}},
    )
    printed = restore(bundle)
    assert printed.under("Redacted") == [
        "run.yaml:2",
        "train.py:2",
        "argument --token: `rerun` asks for it, or takes --secret VALUE",
        "variable NCCL_ID",
    ]
    assert printed.under("Environment variables") == ["DATA_DIR", "HF_TOKEN", "RUNS"]


@pytest.mark.parametrize(
    ("shown", "line", "is_same"),
    [
        ('key = "[REDACTED]"', 'key = "abc"', True),
        ('{"pin": "[REDACTED]"}', '{"pin": 123456}', True),
        ("import REDACTED as x", "import acme as x", True),
        ('f("~/a", "[REDACTED]")', 'f("/home/ada/a", "b")', True),
        ('key = "[REDACTED]"; n = 1', 'key = "abc"; n = 2', False),
        ('f("~/a")', 'f("data/a")', False),
        ("x = ~mask", "x = /mask", False),
        ("a[REDACTED]a", "a", False),
    ],
)
def test_a_redacted_line_is_known_by_what_is_left_of_it(shown, line, is_same):
    assert is_redacted_from(shown, line) == is_same


def test_paths_into_the_old_folder_lead_into_the_new_one(restore):
    text = 'a = "~/project/run.yaml"\nb = "~/project2", "x~/project", "~/.cache"\n'
    bundle = bundle_of({"train.py": text}, read={"run.yaml": "out: ~/project\n"}, root="~/project")
    printed, new = restore(bundle), Path("new").resolve()
    assert restored() == {
        "train.py": text.replace("~/project/", f"{new}/").encode(),
        "run.yaml": f"out: {new}\n".encode(),
    }
    assert printed.under("Paths into the old folder, changed") == ["train.py:1", "run.yaml:1"]
    printed = restore(bundle, to="it's")
    assert restored("it's")["train.py"] == text.encode()
    assert printed.under("Paths of the run's machine") == ["train.py:1", "run.yaml:1"]


def test_a_path_whose_home_was_redacted_is_pointed_out(restore, monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    text = 'open("/home/ada/sets/a.csv")\nos.path.expanduser("~/sets")\n# see ~/notes\n'
    assert restore(bundle_of({"train.py": text})).under("Paths of the run's") == ["train.py:1"]


def test_cells_are_restored_without_a_command(restore):
    source = {"files": [{"path": "In[3]", "stored": "source/_cells/In-3.py"}, {"path": "<stdin>"}]}
    environment = {"command": ["-m", "ipykernel_launcher"]}
    files = {"source/_cells/In-3.py": "1 / 0\n"}
    printed = restore(make_bundle(source=source, environment=environment, files=files))
    assert (printed.status, printed.commands) == (0, [])
    assert restored() == {"_cells/In-3.py": b"1 / 0\n"}
    assert "notebook" in printed.under("Notes")[0]


def test_source_that_the_bundle_lacks_is_named(restore):
    files = [
        {"path": "train.py", "stored": "source/train.py"},
        {"path": "huge.py", "reason": "larger than 2 MB"},
        {"path": "gone.py", "stored": "source/gone.py"},
        {"path": "train.py/below.py", "stored": "source/train.py"},
    ]
    printed = restore(make_bundle(source={"files": files}, files={"source/train.py": "pass\n"}))
    assert printed.status == 1
    assert printed.under("Not restored") == [
        "huge.py: it was not stored: larger than 2 MB",
        "gone.py: it is missing from the bundle",
        "train.py/below.py: its name cannot be used here: File exists",
    ]


def test_only_names_and_versions_are_installed(restore):
    lines = [
        *(
            "numpy<=2.4.6  # a comment",
            "torch==2.13.0+cu128",
        ),
        *("torch-debug-artifacts==0.1.0", "--index-url https://example.org", "-r more.txt"),
        *("a @ https://example.org/a.whl", "b==1 --hash=sha256:00", "c.whl", "d==1.zip"),
    ]
    files = {"requirements-imported.txt": "\r\n".join(lines), "requirements.txt": "other==1\n"}
    apex = {"name": "apex", "version": "0.1", "note": "it is built for an accelerator"}
    own, packages = {"requirements.txt": "own\n"}, {"imported": [apex]}
    printed = restore(bundle_of(TRAIN, read=own, files=files, packages=packages))
    *install, path = shlex.split(printed.commands[0])
    assert install == ["pip", "install", "-r"]
    assert Path(path).read_text() == "numpy<=2.4.6\ntorch==2.13.0\n"
    assert printed.under("Left out of the requirements") == [
        *lines[3:],
        "apex 0.1: it is built for an accelerator",
    ]
    assert restored()["requirements.txt"] == b"own\n"


def test_a_whole_environment_is_installed_without_what_torch_brings(restore):
    freeze = "nvidia-cublas-cu12==12.8\nsetuptools==65.5.0\ntorch==2.6.0+cu124\ntriton==3.2.0\n"
    restore(bundle_of(TRAIN, files={"requirements.txt": freeze}))
    assert Path("new/.restore/requirements.txt").read_text() == "torch==2.6.0\n"


def test_a_shell_reads_each_printed_word_as_it_was(restore):
    words = ["train.py", "a b", "$(touch x)", "it's", "line\nbreak\x1b[2J", ""]
    variables = {"TORCHELASTIC_RUN_ID": "none"}
    bundle = bundle_of(TRAIN, command=words, environment={"variables": variables})
    [command] = restore(bundle, to="a $folder").commands
    echo = 'torchrun() { printf "%s\\0" "$PWD" "$@"; }; '
    seen = subprocess.run(["bash", "-c", echo + command], capture_output=True, text=True).stdout
    launcher = ["--standalone", "--nproc-per-node", "1", "-m", "artifacts", "run"]
    assert seen.split("\0")[:-1] == [str(Path("a $folder").resolve()), *launcher, *words]


@pytest.mark.parametrize(
    "path",
    [
        *("../x.py", "a/../../x.py", "/../x.py", "~/../../x.py", "..\\x.py", "a\\..\\..\\x.py"),
        *("C:x.py", "a/C:/x.py", "a/.. /x.py", "", ".", "a\0b.py", "a\nb.py", "x" * 300),
        *(".git/config", "a/.GIT/hooks/x", ".git./config", "GIT~1/config", ".g\u200cit/x", "HEAD"),
    ],
)
def test_a_path_that_is_not_plain_is_not_written(restore, path):
    for number, bundle in enumerate(
        [bundle_of(TRAIN | {path: "x"}), bundle_of(TRAIN, read={path: "x"})]
    ):
        printed = restore(bundle, to=f"a/b/{number}")
        assert (printed.status, len(printed.under("Not restored"))) == (1, 1)
    assert [name for name in restored("a") if ".restore/" not in name] == [
        "b/0/train.py",
        "b/1/train.py",
    ]


def test_an_absolute_path_is_written_inside(restore, tmp_path):
    restore(bundle_of(TRAIN | {f"{tmp_path}/x.py": "", "C:/lib/y.py": "", "~/z.py": ""}))
    outside = {f"_outside{tmp_path}/x.py", "_outside/C/lib/y.py", "_outside/home/z.py"}
    assert set(restored()) == {"train.py", *outside}
    assert sorted(os.listdir()) == ["new", "sent"]


@pytest.mark.parametrize("cwd", ["../../..", f"{ROOT}/.git/hooks", f"{ROOT}/train.py"])
def test_an_impossible_working_directory_leaves_nothing(restore, cwd):
    printed = restore(bundle_of(TRAIN, cwd=cwd), to="a/b")
    assert (printed.status, os.listdir()) == (2, ["sent"])


def test_a_zip_with_a_path_out_of_it_is_refused(restore):
    printed = restore(write_zip(contents(bundle_of(TRAIN)) | {"../x.py": ""}))
    assert (printed.status, Path("new").exists()) == (2, False)


def test_a_folder_in_use_is_refused(restore):
    bundle = bundle_of(TRAIN)
    write("new/.hidden", "mine")
    assert "new is not empty" in restore(bundle).err
    assert "is not a folder" in restore(bundle, to="new/.hidden").err
    assert "cannot write to" in restore(bundle, to="new/.hidden/below").err
    assert restore(bundle, to="").status == 2
    assert contents("new") == {".hidden": b"mine"}


def test_what_cannot_be_restored_is_refused_at_once(restore, monkeypatch):
    assert "holds no source or config" in restore(make_bundle()).err
    assert "names no commit" in restore(bundle_of(TRAIN), "--repo", ".").err
    assert "too long" in restore(bundle_of(TRAIN, cwd="/a" * 201)).err
    monkeypatch.setattr(copies, "MAX_TOTAL_BYTES", 4)
    assert "source and configs are over 4 B" in restore(bundle_of(TRAIN)).err
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("error", "status"), [(OSError(errno.ENOSPC, "No space"), 2), (KeyboardInterrupt(), 130)]
)
def test_an_error_midway_leaves_things_as_they_were(restore, monkeypatch, error, status):
    real = Destination.write

    def fail_late(self, place, content):
        if place.name == "train.py":
            raise error
        real(self, place, content)

    monkeypatch.setattr(Destination, "write", fail_late)
    bundle = bundle_of({"a/b.py": "", "c.py": "", **TRAIN})
    os.mkdir("empty")
    assert [restore(bundle, to=name).status for name in ("empty", "made/below")] == [status] * 2
    assert (sorted(os.listdir()), os.listdir("empty")) == (["empty", "sent"], [])
