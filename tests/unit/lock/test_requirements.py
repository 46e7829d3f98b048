from pathlib import Path
from unittest.mock import Mock

import pytest
from support import needs_pip, write

from artifacts._lock import locations, requirements

INSTALLED = {"torch": "2.6.0+cpu", "py-yaml": "6.0", "nightly": "3.0.dev1"}
TOO_OLD = "requires torch>=3, and 2.6.0+cpu is installed"


@pytest.fixture(params=["with pip", "without pip"])
def problems(request, monkeypatch):
    if request.param == "without pip":
        monkeypatch.setattr(locations, "PathFinder", Mock(find_spec=lambda name: None))
    return lambda: requirements.requirement_problems([Path.cwd()], INSTALLED)


def test_a_file_that_is_satisfied_gives_nothing(problems):
    text = """
        --index-url https://example.org/simple
        --pre
        -f ./wheels
        -e .
        torch==2.6.0  # the local part does not count
        torch >= 2, < 3
        Py_YAML[extra]~=6.0 \\
            --hash=sha256:abc
        nightly>=2
        nightly @ git+https://example.org/nightly.git@main
        git+https://example.org/unnamed.git
        pywin32; sys_platform == "nothing" and python_version > "3"
    """
    write("requirements.txt", text)
    assert problems() == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_violation_is_named_with_its_true_line(problems, encoding):
    text = "nightly \\\r\n  >=2  # café\r\ntorch>=3 ; python_version > '3'\r\nabsent\r\n"
    Path("requirements.txt").write_bytes(text.encode(encoding))
    assert problems() == [
        f"requirements.txt, line 3: {TOO_OLD}",
        "requirements.txt, line 4: requires absent, which is not installed",
    ]


def test_included_files_are_read_once_and_optional_ones_need_not_be_installed(problems):
    write("requirements.txt", "-r deps/base.txt\n-c limits.txt\n")
    write("deps/base.txt", "-r ../requirements.txt\ntorch>=3\n")
    write("limits.txt", "unused<1\ntorch>=3\n")
    write("requirements-docs.txt", "-r requirements.txt\nsphinx\ntorch>=3\n")
    places = ["deps/base.txt, line 2", "limits.txt, line 2", "requirements-docs.txt, line 3"]
    assert problems() == [f"{place}: {TOO_OLD}" for place in places]


@pytest.mark.parametrize("line", ["torch=2.6", "torch 2.6", "torch; bad marker", "a;" + "(" * 5000])
def test_a_broken_line_is_named_and_the_rest_is_checked(problems, line):
    write("requirements.txt", f"{line}\ntorch>=3\n")
    assert problems() == [
        "requirements.txt, line 1: not a valid requirement, so it was not checked",
        f"requirements.txt, line 2: {TOO_OLD}",
    ]


def test_a_missing_include_is_named(problems):
    write("requirements.txt", "-r gone.txt\n")
    assert problems() == ["cannot read gone.txt: there is no such file"]


def test_named_requirements_do_not_start_pip(monkeypatch):
    monkeypatch.setattr(locations, "Child", lambda *_: pytest.fail("pip was started"))
    write("requirements.txt", "torch>=3\nnightly @ https://example.org/nightly.zip\n")
    assert requirements.requirement_problems([Path.cwd()], INSTALLED) == [
        f"requirements.txt, line 1: {TOO_OLD}"
    ]


@needs_pip
def test_pip_api_finds_the_version_in_a_wheels_name():
    write("requirements.txt", "wheels/torch-2.7.0-cp311-cp311-linux_x86_64.whl\n")
    assert requirements.requirement_problems([Path.cwd()], INSTALLED) == [
        "requirements.txt, line 1: requires torch==2.7.0, and 2.6.0+cpu is installed"
    ]
