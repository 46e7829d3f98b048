"""`artifacts open`, and a terminal that cannot show every character."""

import sys
from pathlib import Path

import pytest
from support import cli, python, write
from support.stored_bundles import FAILURE, make_bundle


def test_show_copes_with_an_ascii_terminal():
    make_bundle(failure={**FAILURE, "message": "größe"})
    assert "gr\\xf6" in cli("show", env={"PYTHONIOENCODING": "ascii"}).stdout


@pytest.fixture
def browser(tmp_path):
    """The environment for a browser that notes the address that it was given."""
    script = write(tmp_path / "browser", f'#!/bin/sh\necho "$1" > "{tmp_path}/opened"\n')
    script.chmod(0o755)
    return {"BROWSER": str(script), "TMPDIR": str(tmp_path)}


def opened_page():
    return Path(Path("opened").read_text().strip().removeprefix("file://"))


def test_open_shows_a_folders_own_page(browser):
    folder = make_bundle(files={"index.html": "<p>report"})
    assert cli("open", env=browser).returncode == 0
    assert opened_page() == folder / "index.html"


def test_open_unpacks_a_zip_and_makes_its_page_anew(browser):
    folder = make_bundle(files={"index.html": "<script>planted()</script>", "output.log": "hi"})
    python("-m", "zipfile", "-c", "received.zip", folder)
    assert cli("open", "received.zip", env=browser).returncode == 0
    page = opened_page().read_text()
    assert "shapes do not match" in page
    assert "planted" not in page
    assert opened_page().with_name("output.log").read_text() == "hi"


@pytest.mark.skipif(sys.platform != "linux", reason="other systems always have a browser")
def test_open_without_a_browser_says_the_path():
    folder = make_bundle(files={"index.html": "<p>report"})
    result = cli("open", env=dict.fromkeys(["BROWSER", "DISPLAY", "WAYLAND_DISPLAY", "PATH"], ""))
    assert result.returncode == 0
    assert f"Open {folder / 'index.html'}" in result.stderr
