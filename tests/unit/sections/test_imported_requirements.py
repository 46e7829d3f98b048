import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support import write
from support.projects import install
from support.scenes import scene_of

from artifacts._host.imported.loaded import loaded_modules
from artifacts._host.imported.statements import modules_named
from artifacts._own_imports.scope import own_imports
from artifacts._records.failure import Error, Failure, FirstError, Frame
from artifacts._records.origins import Lookup, Origins
from artifacts._records.source import Source, SourceFile
from artifacts._sections import packages
from artifacts._values.redaction.redactor import Redactor

COMMIT = "0123456789abcdef0123456789abcdef01234567"
GIT = {"vcs_info": {"vcs": "git", "commit_id": COMMIT}}


class Run:
    """Installs packages in a folder of its own, and says which of them were loaded."""

    def __init__(self, site, monkeypatch):
        self.site, self.loaded, self.scene = site, {}, scene_of()
        monkeypatch.setattr(sys, "path", [str(site)])
        monkeypatch.setattr(packages, "loaded_modules", lambda: self.loaded)

    def has(self, name, version="1.0", *, module=None, requires=(), loaded=True, **how):
        module, site = module or name.replace("-", "_"), how.pop("site", self.site)
        path = f"{module.replace('.', '/')}/__init__.py"
        info = install(site, name, version, **how)
        write(info / "RECORD", f"{path},,\n{info.name}/METADATA,,\n")
        with open(info / "METADATA", "a") as metadata:
            metadata.writelines(f"Requires-Dist: {line}\n" for line in requires)
        write(site / path, "")
        if loaded:
            self.loaded[module] = str(site / path)

    def text(self, source="", *, is_dead=False, **records):
        write("train.py", source)
        self.scene.results = {"source": Source([SourceFile("train.py")]), **records}
        if is_dead:
            captured = packages.packages_of_dead_script(self.scene, self.loaded)
        else:
            captured = packages.capture(self.scene)
        self.uses = {entry.name: entry.use for entry in captured.data.imported}
        return captured.files["requirements-imported.txt"]

    def lines(self, *args, **kwargs):
        lines = [line for line in self.text(*args, **kwargs).splitlines() if line[:1] not in "#"]
        assert all(map(Requirement, lines))
        return lines


@pytest.fixture
def run(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        yield Run(tmp_path / "env/site-packages", patch)


def failure_in(*files, **fields):
    return Failure(exception=Error(frames=[Frame(file=file) for file in files]), **fields)


def test_what_pip_would_bring_along_is_left_to_pip(run):
    run.has("trainer", requires=["core>=1", "speedup; extra == 'fast'"])
    run.has("core", requires=["deep"])
    for name in ("deep", "speedup"):
        run.has(name)
    run.has("idle", loaded=False)

    assert run.lines("import trainer") == ["trainer==1.0", "speedup==1.0"]
    expected = {"trainer": "code", "speedup": "library", "core": "dependency", "deep": "dependency"}
    assert run.uses == expected


def test_a_dependency_is_pinned_if_the_code_or_the_error_names_it(run):
    names = ("framed", "lacking", "named", "numpy", "other", "remote")
    run.has("trainer", requires=names)
    for name in names:
        run.has(name, loaded=name not in ("framed", "remote"))
    printed = f'Traceback:\n  File "{run.site}/remote/__init__.py", line 1, in f\n'

    lines = run.lines(
        "import trainer, named",
        failure=failure_in("site-packages/framed/__init__.py", message=printed),
        origins=Origins(lookup=Lookup(package="lacking")),
    )

    assert sorted(lines) == [f"{name}==1.0" for name in (*names, "trainer") if name != "other"]
    assert {run.uses[name] for name in ("framed", "lacking", "remote")} == {"traceback"}


def test_two_that_require_each_other_are_both_listed(run):
    run.has("hen", requires=["egg"])
    run.has("egg", requires=["hen"])
    assert run.lines() == ["egg==1.0", "hen==1.0"]


def test_a_gpu_machines_packages_become_a_laptops(run):
    on_linux = "; platform_system == 'Linux'"
    run.has("torch", "2.9.0+cu128", requires=[f"triton{on_linux}", "nvidia-nccl-cu12"])
    run.has("triton")
    run.has("nvidia-nccl-cu12", module="nvidia.nccl")
    run.has("flash-attn", "2.8.3+cu12torch2.9")
    run.has("fused", requires=["triton"])

    assert run.lines("import torch, flash_attn, fused") == ["torch==2.9.0"]
    text = run.text("import torch, flash_attn, fused")
    assert "# Left out: flash-attn==2.8.3 (it is built for an accelerator)" in text
    assert not [word for word in ("+cu", "nvidia", "triton") if word in text]


@pytest.mark.parametrize("version", ["2.6.0a0+df5bbc0.nv24.12", "2.6.0.dev20241112+cu121"])
def test_a_build_that_is_no_release_takes_the_nearest_one(run, version):
    run.has("torch", version, origin={"url": "file:///opt/torch.whl", "archive_info": {}})
    assert run.lines("import torch") == ["torch<=2.6.0"]


@pytest.mark.parametrize(
    ("origin", "line"),
    [
        ({"url": "https://a.org/a.git", **GIT}, f"alpha @ git+https://a.org/a.git@{COMMIT}"),
        ({"url": "https://a.org/a-py3-none-any.whl"}, "alpha @ https://a.org/a-py3-none-any.whl"),
        ({"url": "https://a.org/a-cp311-cp311-linux_x86_64.whl"}, "alpha==1.0"),
        ({"url": "ssh://git@a.org/a.git", **GIT}, None),
        ({"url": "file:///srv/here/a", **GIT}, None),
        ({"url": "file:///srv/here/a.whl", "archive_info": {}}, None),
    ],
)
def test_only_an_origin_that_anybody_can_reach_is_a_requirement(run, origin, line):
    run.has("alpha", origin=origin)

    assert run.lines("import alpha") == ([line] if line else [])
    assert ("Left out: alpha==1.0" in run.text("import alpha")) == (line is None)
    assert "/srv/here" not in run.text("import alpha")


def test_an_editable_package_is_a_comment_and_what_it_needs_is_listed(run, tmp_path):
    editable = {"url": (tmp_path / "mine").as_uri(), "dir_info": {"editable": True}}
    run.has("mine", requires=["core"], origin=editable, loaded=False)
    run.has("core")
    run.loaded["nets"] = str(write(tmp_path / "mine/src/nets/__init__.py", ""))

    assert run.lines(failure=failure_in("mine/src/nets/model.py")) == ["core==1.0"]
    assert run.uses["mine"] == "traceback"
    assert "Left out: mine==1.0 (an editable checkout)" in run.text()


def test_a_version_that_another_package_rules_out_does_not_stop_pip(run):
    run.has("trainer", requires=["words<0.9"])
    run.has("words")

    assert run.lines("import trainer") == ["trainer==1.0"]
    assert "words==1.0 (trainer requires <0.9; to match the run" in run.text("import trainer")


def test_a_line_that_redaction_would_break_is_a_comment(run):
    run.has("acme-models")
    run.scene.redactor = Redactor(["acme"])
    assert run.lines() == []


def test_of_a_namespace_only_the_part_that_was_imported_counts(run):
    run.has("protobuf", module="google.protobuf")
    run.has("google-auth", module="google.auth", loaded=False)

    assert run.lines("from google import protobuf\nimport google.cloud") == ["protobuf==1.0"]
    assert run.uses == {"protobuf": "code"}


@pytest.mark.parametrize("is_dead", [False, True])
def test_a_file_of_the_project_is_not_the_package_of_that_name(run, is_dead):
    run.has("datasets", loaded=False)
    file = write("datasets.py", "")
    run.loaded |= {} if is_dead else {"datasets": str(Path(file).resolve())}

    assert run.lines("import datasets", is_dead=is_dead) == []
    assert run.uses == {}


def test_an_import_that_did_not_run_counts_only_if_it_may_have_gone_unseen(run):
    run.has("plots", loaded=False)
    source, in_worker = "def show():\n    import plots", FirstError(worker="a pool's worker")

    assert run.lines(source) == []
    assert "\n# plots==1.0\n" in run.text(source)
    assert run.lines(source, is_dead=True) == ["plots==1.0"]
    assert run.lines(source, failure=Failure(first=in_worker)) == ["plots==1.0"]


def test_a_target_folder_counts_also_if_only_the_dead_script_had_it_on_its_path(run, tmp_path):
    run.has("extra", site=tmp_path / "deps")

    assert run.lines(is_dead=True, failure=failure_in("deps/extra/__init__.py")) == ["extra==1.0"]
    assert run.uses == {"extra": "traceback"}


def test_loaded_modules_are_the_outermost_ones_that_were_not_loaded_for_us(tmp_path, monkeypatch):
    site = tmp_path / "site-packages"
    for path in ("for_us.py", "space/part/__init__.py", "space/part/inner.py"):
        write(site / path, "")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr("artifacts._own_imports.scope._is_for_us", lambda frame: True)
    with own_imports():
        __import__("for_us")
    __import__("space.part.inner")

    found = [name for name, file in loaded_modules().items() if file.startswith(str(site))]
    for name in ("for_us", "space", "space.part", "space.part.inner"):
        del sys.modules[name]
    assert found == ["space.part"]


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("import a.b as c, d  # e", ["a.b", "d"]),
        ("from a import (b,\n c)\nfrom d import (\n e)\nfrom f import *", ["a.b", "d.*", "f.*"]),
        ("try: import a\nx = 1; import b", ["a", "b"]),
        ("m = importlib.import_module('a.b')", ["a.b"]),
        ("from . import a\nfrom .b import c\n# import d\nimportant = 'we import e'", []),
    ],
)
def test_import_statements_are_read_from_text(source, names):
    assert list(modules_named(source)) == names
