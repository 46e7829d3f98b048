from pathlib import Path

import pytest
from support.report_bundles import full_bundle

from artifacts._cli.main import main


@pytest.fixture(autouse=True)
def _two_bundles(_in_scratch_directory):
    full_bundle(directory=".artifacts")
    full_bundle(directory=".artifacts", config={"config": {"name": "\x1b[2J\nforged"}})


def test_the_page_is_written_and_may_be_written_again():
    assert main(["diff", "1", "2", "--html", "diff.html"]) == 1
    assert "2 differences" in Path("diff.html").read_text(encoding="utf-8")
    assert main(["diff", "1", "1", "--html", "diff.html"]) == 0
    assert "No differences" in Path("diff.html").read_text(encoding="utf-8")


def test_the_page_does_not_replace_another_file(capsys):
    Path("train.py").write_text("mine")

    assert main(["diff", "1", "2", "--html", "train.py"]) == 2
    assert Path("train.py").read_text() == "mine"
    assert "choose another name" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [["1", "9"], ["1", "2", "--html", "no/folder/diff.html"]])
def test_bad_input_gets_one_line_and_exit_code_2(arguments, capsys):
    assert main(["diff", *arguments]) == 2
    assert capsys.readouterr().err.count("\n") == 1


def test_control_characters_are_escaped(capsys):
    main(["diff", "1", "2"])

    assert r"tiny -> \x1b[2J\nforged" in capsys.readouterr().out
