import json
import zipfile
from pathlib import Path

import pytest
from support import write
from support.projects import git, make_repository
from support.ranks import simulate_crash
from support.scenes import scene_of
from support.stored_bundles import make_bundle

import artifacts
from artifacts._cli.main import main
from artifacts._sections import git as section
from artifacts._storage.data_changes import without_data
from artifacts._storage.reader import BundleReader


def change(path, *lines):
    header = f"diff --git a/{path} b/{path}\n--- a/{path}\n+++ b/{path}\n"
    return header + f"@@ -0,0 +1,{len(lines)} @@\n" + "".join(f"+{line}\n" for line in lines)


def notebook(source, output):
    outputs = [{"name": "stdout", "output_type": "stream", "text": [output]}] if output else []
    cell = {"cell_type": "code", "metadata": {}, "outputs": outputs, "source": source}
    return json.dumps({"cells": [cell], "nbformat": 4}, indent=1) + "\n"


def all_text(path):
    with zipfile.ZipFile(path) as archive:
        return "".join(archive.read(name).decode() for name in archive.namelist())


def exported():
    captured = section.capture(scene_of())
    return artifacts.load(make_bundle(files=captured.files, git=captured.data))


@pytest.mark.parametrize(
    ("path", "lines"),
    [
        *(
            (name, ["a row"])
            for name in ("a.csv", "A.TSV", "my data/b.jsonl", "input.txt", "x.odd")
        ),
        ("data/cases.md", ["a case"]),
        ("corpus", ["a line"]),
        ("train.json", ['{"a": 1}']),
        ("ward.json", ["[", '  {"id": 1}', "]"]),
        ("ward.json", ['{"all": [{"id": 1}, {"id": 2}]}']),
        ("data/ward.yaml", ["- id: 1"]),
        ("a.ipynb", ['      "an output"']),
        (".netrc", ["password word"]),
    ],
)
def test_data_is_taken_out_and_named(path, lines):
    code = change("train.py", "x = 1")
    rest, names = without_data(change(path, *lines) + code)
    assert names == [path]
    assert rest == f"# Changed too, and left out as data: {path}\n{code}"


@pytest.mark.parametrize(
    "path",
    [
        *("data/loader.py", "run.sh", "Dockerfile", "Makefile", ".gitignore", "README.md"),
        *("requirements-dev.txt", "CMakeLists.txt", "pyproject.toml", "conf/data/train.yaml"),
        *("data/coco.yaml", "config.json", "configs/train.json", "zero3.json", "train.yaml"),
    ],
)
def test_code_and_settings_stay(path):
    patch = change(path, '{"lr": 1}')
    assert without_data(patch) == (patch, [])


@pytest.fixture
def edited():
    files = {"a/é rows.csv": "id\nold-row\n", "train.py": "x = 1\n"}
    make_repository(files={**files, "look.ipynb": notebook(["n = 1\n", "show(n)"], "old-output")})
    write("a/é rows.csv", "id\nnew-row\n")
    write("look.ipynb", notebook(["n = 2\n", "show(n)"], "new-output"))
    write("train.py", "x = 2\n")
    return exported()


def test_a_default_zip_names_changed_data_and_holds_the_code(edited, capsys):
    assert main(["zip", "-o", "b.zip"]) == 0
    assert "--with-data includes them): a/é rows.csv, look.ipynb" in capsys.readouterr().err
    assert not any(word in all_text("b.zip") for word in ("old-row", "new-row", "-output"))
    reader = BundleReader.open("b.zip")
    assert reader.damaged_files() == []
    assert "a/é rows.csv, look.ipynb" in reader.read_text("index.html")
    assert "-n = 1\n+n = 2\n" in reader.read_text("git.cells.diff")
    git("restore", ".")
    git("apply", write("saved.patch", reader.read_text("git.patch")))
    assert Path("train.py").read_text() == "x = 2\n"


def test_with_data_the_patch_is_whole_and_can_be_zipped_again_without(edited):
    full = edited.zip("full.zip", with_data=True)
    git("apply", "--reverse", write("saved.patch", BundleReader.open(full).read_text("git.patch")))
    assert git("status", "--porcelain", "--untracked-files=no") == ""
    assert "new-row" not in all_text(artifacts.load(full).zip("less.zip"))


def test_a_patch_of_nothing_but_data_stays_out():
    bundle = artifacts.load(make_bundle(files={"git.patch": change("a.csv", "new-row")}, git={}))
    reader = BundleReader.open(bundle.zip())
    assert reader.is_omitted("git.patch") and reader.damaged_files() == []
    assert "a.csv" in reader.read_text("index.html")
    assert "new-row" not in all_text(reader.path)


def test_the_zip_of_a_run_holds_no_ranks_data():
    simulate_crash(1, files={"git.patch": change("a.csv", "new-row") + change("a.py", "new_code")})
    assert main(["zip", "-o", "less.zip"]) == main(["zip", "-o", "full.zip", "--with-data"]) == 0
    assert "new_code" in all_text("less.zip") and "new-row" not in all_text("less.zip")
    assert "new-row" in all_text("full.zip")


def test_a_notebook_without_outputs_is_code():
    lines = ["a = 1\n", "b = 1\n", "c = 1\n"]
    make_repository(files={"look.ipynb": notebook([*lines, "n = 1\n", *lines], None)})
    write("look.ipynb", notebook([*lines, 'password = x or "fake1"\n', *lines], None))
    patch = BundleReader.open(exported().zip()).read_text("git.patch")
    assert r"password = x or \"[REDACTED]\"" in patch


def test_data_does_not_crowd_code_out_of_the_patch(monkeypatch):
    monkeypatch.setattr(section, "MAX_PATCH_BYTES", 1000)
    make_repository(files={"a.csv": "id\n", "train.py": "x = 1\n"})
    write("a.csv", "row\n" * 170)
    write("train.py", "x = 2\n")
    captured = section.capture(scene_of())
    assert "+x = 2" in captured.files["git.patch"]
    assert captured.data.not_in_patch == ["a.csv (no room in the patch)"]
