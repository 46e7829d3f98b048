import sys
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from support import write
from support.projects import git, install, make_repository
from support.scenes import scene_of

from artifacts._records.convert import to_plain
from artifacts._sections import packages

COMMIT = "0123456789abcdef0123456789abcdef01234567"


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    return tmp_path / "site-packages"


def frozen():
    return packages.capture(scene_of()).files["requirements.txt"].splitlines()


def editable(folder):
    return {"url": Path(folder).resolve().as_uri(), "dir_info": {"editable": True}}


def test_a_vcs_install_names_its_commit(site):
    origin = {
        "url": "https://token@example.org/a.git",
        "vcs_info": {"vcs": "git", "commit_id": COMMIT},
        "subdirectory": "py",
    }
    install(site, "alpha", "1.0", origin=origin)
    line = f"alpha @ git+https://example.org/a.git@{COMMIT}#subdirectory=py"
    assert line in frozen() and Requirement(line).name == "alpha"


@pytest.mark.parametrize(
    ("remote", "url"),
    [
        ("https://example.org/me/a.git", "git+https://example.org/me/a.git"),
        ("git@example.org:me/a.git", "git+ssh://git@example.org/me/a.git"),
    ],
)
def test_an_editable_checkout_is_named_by_its_remote(site, remote, url):
    make_repository("my checkout", {"py/setup.py": ""})
    git("remote", "add", "origin", remote, cwd="my checkout")
    install(site, "alpha", "1.0", origin=editable("my checkout/py"))
    commit = git("rev-parse", "HEAD", cwd="my checkout")
    assert f"-e {url}@{commit}#egg=alpha&subdirectory=py" in frozen()


def test_paths_of_this_machine_stand_only_in_comments(site, tmp_path):
    install(site, "alpha", "1.0", origin=editable("a"))
    install(site, "beta", "2.0", origin={"url": f"{tmp_path.as_uri()}/b", "dir_info": {}})
    install(site, "gamma", "3.0", origin={"url": f"{tmp_path.as_uri()}/g.whl", "archive_info": {}})
    install(
        site, "delta", "4.0", origin={"url": "file:///croot/d", "dir_info": {}}, installer="conda"
    )
    lines = frozen()
    assert {f"# -e {tmp_path}/a", "gamma==3.0", "delta==4.0"} <= set(lines)
    assert [line[0] for line in lines if str(tmp_path) in line] == ["#"] * 3


def test_a_legacy_develop_install_is_editable(site, tmp_path):
    write("old/old.egg-info/PKG-INFO", "Name: old\nVersion: 0.1\n")
    write(site / "old.egg-link", f"{tmp_path}/old\n.")
    row = {"name": "old", "version": "0.1", "origin": f"{tmp_path.as_uri()}/old", "editable": True}
    assert row in to_plain(packages.capture(scene_of()).data)["packages"]


def test_vendored_copies_and_build_leftovers_are_not_installed(site, tmp_path):
    before = frozen()
    install(site / "tool/_vendor", "inner", "1.0")
    write("mine.egg-info/PKG-INFO", "Name: mine\nVersion: 0.1\n")
    sys.path += [str(site / "tool/_vendor"), str(tmp_path)]
    assert frozen() == before


def test_of_two_copies_the_importable_one_counts(site):
    install(site, "PyYAML", "0.1")
    assert [line for line in frozen() if line.lower().startswith("pyyaml=")] == ["PyYAML==0.1"]


def test_damaged_metadata_costs_no_other_package(site):
    (site / "empty.dist-info").mkdir(parents=True)
    write(install(site, "alpha", "1.0") / "direct_url.json", "{")
    install(site, "odd", "2020-x_y")
    assert {"alpha==1.0", "odd===2020-x_y"} <= set(frozen())
