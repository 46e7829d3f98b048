import json
import random

import pytest
from support import write
from support.stored_bundles import FAILURE, edit_manifest, make_bundle, start_bundle

import artifacts
from artifacts._cli.main import main

TENSORS = "replay/tensors.safetensors"


def test_list_gives_a_line_to_each_bundle_whatever_its_state(capsys):
    make_bundle()
    make_bundle(failure=None)
    start_bundle()
    write(make_bundle() / "manifest.json", "{")
    assert main(["list"]) == 0
    _, failed, healthy, unfinished, broken = capsys.readouterr().out.splitlines()
    assert failed.startswith("0001")
    assert failed.endswith("RuntimeError at train.py:22 - shapes do not match")
    assert healthy.endswith("no failure")
    assert unfinished.endswith("(incomplete)")
    assert "manifest.json is not valid" in broken


def test_list_before_any_export_is_no_error(capsys):
    assert main(["list"]) == 0
    assert "No bundles" in capsys.readouterr().err


@pytest.mark.parametrize("verb", [["list"], ["show"], ["show", "--markdown"], ["show", "--json"]])
def test_a_bundles_text_cannot_drive_the_terminal(capsys, verb):
    make_bundle(failure={**FAILURE, "message": "bad \x1b]0;title\x07 \u202e input"})
    assert main(verb) == 0
    printed = capsys.readouterr().out
    assert "input" in printed
    assert not set(printed) & set("\x1b\x07\u202e")


def test_show_json_is_the_bundles_dict(capsys):
    make_bundle()
    assert main(["show", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == artifacts.load(1).to_dict()


def test_show_warns_on_stderr_of_a_newer_format_and_of_edits(capsys):
    folder = make_bundle(files={"output.log": "a"})
    edit_manifest(folder, format_version=9)
    write(folder / "output.log", "b")
    assert main(["show", "--json"]) == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["format_version"] == 9
    assert "format 9" in printed.err
    assert "output.log" in printed.err


@pytest.mark.parametrize("verb", ["show", "zip"])
def test_data_edited_out_of_shape_gives_no_traceback(capsys, verb):
    folder = make_bundle()
    write(folder / "data/failure.json", '{"exception": {"frames": 7}, "stacks": 3, "message": []}')
    status = main([verb])
    message = capsys.readouterr().err
    assert "data/failure.json" in message
    assert status == 0 or (status, message.count("\n")) == (2, 1)


@pytest.mark.parametrize("verb", ["list", "show", "open", "zip"])
@pytest.mark.parametrize("target", ["missing", "broken.zip"])
def test_an_unreadable_bundle_gets_one_line_and_exit_code_2(capsys, verb, target):
    write("broken.zip", "PK")
    assert main([verb, target]) == 2
    printed = capsys.readouterr()
    assert printed.out == ""
    assert printed.err.count("\n") == 1
    assert target in printed.err


def test_zip_prints_the_path_and_says_what_went_in_and_stayed_out(capsys):
    folder = make_bundle(files={TENSORS: b"\0", "output.log": "password=abc"})
    write(folder / "notes.txt", "mine")
    assert main(["zip", "-o", "report.zip"]) == 0
    printed = capsys.readouterr()
    assert printed.out == "report.zip\n"
    assert "output.log" in printed.err
    assert f"Left out (tensor data; --with-data includes it): {TENSORS}" in printed.err
    assert "Left out (not part of the export): notes.txt" in printed.err
    assert "Redacted: value of a secret key (1)" in printed.err


def test_zip_says_why_it_is_over_the_limit(capsys):
    make_bundle(files={TENSORS: b"\0" + random.Random(0).randbytes(26 * 10**6)})
    assert main(["zip", "--with-data"]) == 0
    assert f"over GitHub's 25 MB: {TENSORS} alone takes 26 MB" in capsys.readouterr().err


def test_show_names_no_page_that_was_never_written(capsys):
    start_bundle()
    assert main(["show"]) == 0
    assert "report:   artifacts open .artifacts/0001\n" in capsys.readouterr().out


@pytest.mark.parametrize("arguments", [[], ["bogus"], ["diff", "1"], ["prune", "--keep", "x\ny"]])
def test_a_wrong_argument_gets_one_line(capsys, arguments):
    with pytest.raises(SystemExit) as ending:
        main(arguments)
    [line] = capsys.readouterr().err.splitlines()
    assert ending.value.code == 2
    assert line.startswith("artifacts")
