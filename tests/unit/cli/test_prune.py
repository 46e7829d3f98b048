import os
from pathlib import Path

import pytest
from support import write
from support.stored_bundles import contents, edit_manifest, make_bundle, start_bundle

from artifacts._cli.main import main


def prune(keep, *arguments):
    assert main(["prune", "--keep", str(keep), *arguments]) == 0


@pytest.mark.parametrize(("keep", "left"), [(0, ""), (2, "0002 0003"), (4, "0001 0002 0003")])
def test_the_newest_bundles_stay(keep, left):
    for _ in range(3):
        make_bundle("out", files={"source/deep/a.py": "x = 1"})
    prune(keep, "out")
    assert sorted(os.listdir("out")) == left.split()


def test_what_is_not_our_bundle_is_neither_deleted_nor_counted():
    make_bundle()
    edit_manifest(make_bundle(), producer={"name": "another tool"})
    write(".artifacts/0003/results.csv", "1")
    write(".artifacts/0004/manifest.json", '{"name": "a web app"}')
    write(".artifacts/0001.zip", "zip")
    make_bundle().rename(".artifacts/keep-this")
    before = contents(".artifacts")
    prune(1)
    assert contents(".artifacts") == before
    prune(0)
    assert set(contents(".artifacts")) == {name for name in before if not name.startswith("0001/")}


@pytest.mark.parametrize("name", ["notes.txt", "data/mine.json", "replay/repro.py"])
def test_a_bundle_with_the_users_own_work_stays_whole(capsys, name):
    folder = make_bundle(files={"replay/repro.py": "x = 1"})
    write(folder / name, "mine")
    before = contents(folder)
    prune(0)
    assert contents(folder) == before
    assert name in capsys.readouterr().err


def test_a_file_managers_litter_does_not_keep_a_bundle():
    write(make_bundle() / ".DS_Store", "x")
    prune(0)
    assert os.listdir(".artifacts") == []


def test_a_link_to_a_bundle_is_not_followed():
    elsewhere = make_bundle("elsewhere")
    os.mkdir(".artifacts")
    Path(".artifacts/0001").symlink_to(elsewhere)
    prune(0)
    assert (elsewhere / "manifest.json").exists()


def test_a_link_inside_a_bundle_is_not_followed(tmp_path):
    folder = make_bundle()
    (folder / "data").rename("mine")
    (folder / "data").symlink_to(tmp_path / "mine")
    prune(0)
    assert os.listdir("mine") == ["failure.json"]


def test_a_bundle_that_is_being_written_stays(capsys):
    writer = start_bundle()
    prune(0)
    assert writer.path.exists()
    assert "still being written" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [["-1"], ["0", "missing"], ["0", ".artifacts/0001"]])
def test_bad_input_deletes_nothing(arguments):
    folder = make_bundle()
    assert main(["prune", "--keep", *arguments]) == 2
    assert folder.exists()
