"""The checks on whole scripts: those of `fixtures/`, and fine-tuning of pretrained models."""

import json
from dataclasses import asdict

import pytest
from support import FIXTURES, write
from support.checked import checked
from support.diagnosed import PRELUDE, mentions, text_of
from support.forks import with_torch

import artifacts

pytestmark = pytest.mark.filterwarnings("ignore")

SILENT = FIXTURES / "silent"
EXPECTED = json.loads((SILENT / "expected.json").read_text())
FIXES = json.loads((SILENT / "fixes.json").read_text())
HEALTHY = sorted((FIXTURES / "healthy").glob("*.py"))


def fixed(name):
    return (SILENT / name).read_text().replace(FIXES[name]["replace"], FIXES[name]["with"])


@pytest.mark.parametrize("name", EXPECTED)
def test_a_silent_bug_is_explained_at_its_origin(name):
    first = checked((SILENT / name).read_text()).record.findings[0]
    text = text_of(asdict(first))
    assert [fact for fact in EXPECTED[name]["facts"] if not mentions(text, fact)] == [], text
    assert first.origin.line - PRELUDE.count("\n") in EXPECTED[name]["origin_line"]


@pytest.mark.parametrize("script", HEALTHY, ids=lambda path: path.name)
def test_correct_code_that_resembles_a_bug_gets_no_finding(script):
    checked(script.read_text()).assert_quiet()


def findings_of_a_run_like_the_bare_one(*command):
    bare = with_torch.python(*command, timeout=600)
    watched = with_torch.run("--check", "--no-graphs", *command, timeout=600)
    assert (bare.returncode, watched.returncode) == (0, 0), watched.stderr
    assert watched.stdout == bare.stdout
    return artifacts.load().to_dict()["findings"]


@pytest.mark.slow
@pytest.mark.parametrize("name", FIXES)
def test_a_fixed_script_gets_no_finding(name):
    assert findings_of_a_run_like_the_bare_one(write(name, fixed(name))) == []


@pytest.mark.slow
@pytest.mark.hub
@pytest.mark.parametrize("loop", ["plain", "trainer", "lightning"])
@pytest.mark.parametrize("model", ["distilgpt2", "bert", "resnet-18"])
def test_fine_tuning_gets_no_finding_and_the_same_weights(model, loop):
    assert findings_of_a_run_like_the_bare_one(FIXTURES / "fine_tuning.py", model, loop) == []
