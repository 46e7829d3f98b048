import functools
import importlib
import json
import linecache
import os
import sys
import zipfile
from pathlib import Path

import pytest
import torch
from support import write
from support.raised import caught, import_file, scene_of, script_error

from artifacts import ArtifactsError
from artifacts._host.user_files import find_project_root, relative_name
from artifacts._scene.scene import Options, Scene
from artifacts._sections.source import section as source_section
from artifacts._sections.source.added_source import snapshot_source
from artifacts._values.redaction.redactor import Redactor


def source_of_files(paths, root):
    return source_section.source_of_files(paths, Scene(Options(), Redactor(), root))


class Tiny(torch.nn.Module):
    def forward(self, x):
        return x + 1


def double(x):
    return 2 * x


def listed(captured):
    return {entry.path: entry for entry in captured.data.files}


def stored_text(captured, path):
    return captured.files[listed(captured)[path].stored]


@pytest.fixture
def cell(monkeypatch):
    def run(name, text):
        entry = (len(text), None, text.splitlines(keepends=True), name)
        monkeypatch.setitem(linecache.cache, name, entry)
        namespace = {"__name__": "notebook"}
        exec(compile(text, name, "exec"), namespace)
        return namespace

    return run


def test_imported_files_are_stored_by_relative_path_and_libraries_are_not(monkeypatch):
    import_file(write("pkg/layers.py", "WIDTH = 3\n"), monkeypatch)
    write("pkg/unused.py", "")
    captured = source_section.capture(scene_of())
    assert captured.files["source/pkg/layers.py"] == "WIDTH = 3\n"
    assert not [path for path in listed(captured) if "unused" in path or "site-packages" in path]


def test_script_is_found_through_the_traceback():
    assert (
        source_section.capture(scene_of(script_error("1 / 0"))).files["source/train.py"] == "1 / 0"
    )


def test_file_with_a_syntax_error_is_stored(monkeypatch):
    error = caught(import_file, write("broken.py", "def f(:\n"), monkeypatch)
    assert source_section.capture(scene_of(error)).files["source/broken.py"] == "def f(:\n"


def test_files_outside_the_project_get_distinct_safe_names(tmp_path):
    paths = [write(tmp_path / folder / "util.py", folder) for folder in ("one", "two")]
    captured = source_of_files(paths, tmp_path / "project")
    assert sorted(captured.files.values()) == ["one", "two"]
    assert all(name.startswith("source/_outside/util") for name in captured.files)


def test_package_outside_the_project_keeps_its_layout(tmp_path):
    write("libs/shared/__init__.py", "")
    captured = source_of_files([write(tmp_path / "libs/shared/io.py", "")], tmp_path / "project")
    assert list(captured.files) == ["source/_outside/shared/io.py"]


def test_source_that_cannot_be_had_has_a_reason(tmp_path):
    write("huge.py", "#" * 3 * 2**20)
    Path("folder.py").mkdir()
    captured = source_of_files(["huge.py", "gone.py", "folder.py"], tmp_path)
    assert captured.files == {}
    assert [entry.reason for entry in captured.data.files] == [
        "not a regular file",
        "the file does not exist",
        "larger than 2 MB",
    ]


@pytest.mark.parametrize(("limit", "value"), [("MAX_FILES", 2), ("MAX_TOTAL_BYTES", 10)])
def test_files_past_a_limit_are_listed_with_the_reason(tmp_path, monkeypatch, limit, value):
    monkeypatch.setattr(source_section, limit, value)
    captured = source_of_files([write(f"m{i}.py", "x = 1\n") for i in range(3)], tmp_path)
    assert list(captured.files) == ["source/m0.py", "source/m1.py"]
    assert "already holds" in listed(captured)["m2.py"].reason


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"# coding: latin-1\r\n# caf\xe9\r\n", "# coding: latin-1\n# café\n"),
        (b"\xef\xbb\xbfx = 1\n", "x = 1\n"),
        (b"x = 1\ry = 2\r\n", "x = 1\ny = 2\n"),
    ],
)
def test_source_is_decoded_as_python_does(tmp_path, data, text):
    Path("old.py").write_bytes(data)
    assert source_of_files(["old.py"], tmp_path).files == {"source/old.py": text}


@pytest.mark.parametrize(
    "data", [b"x = 1\n\n# caf\xe9\n", b"# caf\xe9\n", b"# coding: nothing\n", b"# coding: hex\n"]
)
def test_a_file_that_python_cannot_decode_is_listed_with_that_reason(tmp_path, data):
    Path("old.py").write_bytes(data)
    captured = source_of_files(["old.py"], tmp_path)
    assert captured.files == {}
    assert listed(captured)["old.py"].reason.startswith("Python cannot decode it: ")


@pytest.mark.skipif(sys.platform != "linux", reason="needs names that are not UTF-8")
def test_path_that_is_not_utf8_gets_a_valid_name(tmp_path):
    captured = source_of_files([write(os.fsdecode(b"caf\xe9.py"), "x = 1")], tmp_path)
    assert stored_text(captured, "caf\\udce9.py") == "x = 1"
    assert all(name.isascii() for name in captured.files)


def test_module_from_a_zip_is_stored(tmp_path, monkeypatch):
    with zipfile.ZipFile("code.zip", "w") as archive:
        archive.writestr("zipped_layers.py", "WIDTH = 3\n")
    monkeypatch.syspath_prepend(tmp_path / "code.zip")
    importlib.import_module("zipped_layers")
    captured = source_section.capture(scene_of())
    del sys.modules["zipped_layers"]
    linecache.cache.pop(str(tmp_path / "code.zip/zipped_layers.py"), None)
    assert stored_text(captured, "code.zip/zipped_layers.py") == "WIDTH = 3\n"


@pytest.mark.parametrize("name", ["<ipython-input-3-1a2b>", "/nowhere/ipykernel_77/123.py"])
def test_notebook_cell_is_stored(cell, name):
    cell(name, "rate = 0.1\n")
    captured = source_section.capture(scene_of())
    assert listed(captured)[name].stored.startswith("source/_cells/")
    assert stored_text(captured, name) == "rate = 0.1\n"


@pytest.mark.parametrize(
    ("edit", "changed"),
    [("def f():\n    return 2\n", True), ("def f(:\n", True), (None, False)],
)
@pytest.mark.parametrize("caches", [True, False])
def test_edit_since_import_is_flagged(monkeypatch, caches, edit, changed):
    monkeypatch.setattr(sys, "dont_write_bytecode", not caches)
    path = write("edited.py", "def f():\n    return 1\n")
    import_file(path, monkeypatch)
    if edit:
        write(path, edit)
    assert listed(source_section.capture(scene_of()))["edited.py"].changed_since_import is changed


def test_edited_constant_is_flagged_by_the_bytecode_cache(monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    path = write("edited.py", "RATE = 0.1\n")
    import_file(path, monkeypatch)
    write(path, "RATE = 0.001\n")
    assert listed(source_section.capture(scene_of()))["edited.py"].changed_since_import


def test_project_root_is_the_checkout_that_holds_the_script(tmp_path):
    (tmp_path / "repo/.git").mkdir(parents=True)
    assert find_project_root(write("repo/src/train.py", "")) == tmp_path / "repo"


def test_home_folder_is_never_taken_for_the_project(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / ".git").mkdir()
    assert find_project_root(write("work/train.py", "")) == tmp_path / "work"


def test_library_files_are_named_from_site_packages(tmp_path):
    name = relative_name(str(tmp_path / ".venv/lib/site-packages/torch/nn/init.py"), tmp_path)
    assert name == "site-packages/torch/nn/init.py"


@pytest.mark.parametrize(
    ("added", "start"),
    [
        ("any text", "any text"),
        (double, "def double"),
        (functools.partial(functools.cache(double), 1), "def double"),
        (Tiny, "class Tiny"),
        (Tiny(), "class Tiny"),
        (Tiny().forward, "    def forward"),
        (torch.nn.DataParallel(Tiny()), "class Tiny"),
        (torch.fx.symbolic_trace(Tiny()), "\n\n\ndef forward"),
        (json, 'r"""JSON'),
        (Path(__file__), "import functools"),
    ],
)
def test_each_kind_of_source_can_be_added(added, start):
    assert snapshot_source(added).text.startswith(start)


@pytest.mark.parametrize("added", [len, dict, sys, Path("gone.py"), eval("lambda: 0")])
def test_added_source_that_cannot_be_had_is_marked(added):
    captured = source_section.capture(scene_of(additions=[snapshot_source(added)]))
    assert "source unavailable" in captured.files["function.txt"]
    assert [entry.available for entry in captured.data.added] == [False]


@pytest.mark.parametrize("added", [None, 3, b"bytes", [double]])
def test_adding_something_else_is_refused(added):
    with pytest.raises(ArtifactsError, match="give it text, a function"):
        snapshot_source(added)


def test_class_defined_in_a_notebook_has_source(cell):
    text = "class Net:\n    def forward(self): ...\n"
    assert (
        snapshot_source(cell("<ipython-input-4-ff>", f"x = 1\n{text}y = 2\n")["Net"]).text == text
    )


def test_function_file_holds_what_was_added_else_the_models_class():
    models = {"model": Tiny()}
    added = [snapshot_source("first"), snapshot_source("second")]
    assert (
        source_section.capture(scene_of(models=models))
        .files["function.txt"]
        .startswith("class Tiny")
    )
    captured = source_section.capture(scene_of(models=models, additions=added))
    assert captured.files["function.txt"] == "first\n\n\nsecond"
