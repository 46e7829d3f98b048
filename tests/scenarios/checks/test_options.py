"""Turning the checks on, hearing of their findings, and silencing those."""

import pytest
import torch
from support import write
from support.diagnosed import diagnose
from support.forks import with_torch, without_torch
from support.runs import only_bundle

import artifacts
from artifacts._recorder.switch import switch
from artifacts._records.checks import CHECKS

QUICK = {"graphs": False, "replay": False}
NEVER_CLEARS = """\
import os, sys, torch
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for step in range(30):
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
print("trained", file=sys.stderr, flush=True)
"""


def train_without_clearing():
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for _ in range(30):
        model(torch.randn(8, 4)).square().mean().backward()
        optimizer.step()


def ids():
    return [finding["id"] for finding in artifacts.load().to_dict()["findings"]]


def test_a_finding_is_printed_during_the_run_and_is_in_every_view():
    result = with_torch.run("--check", "--no-graphs", write("train.py", NEVER_CLEARS))
    during, after = result.stderr.split("trained\n")
    assert (result.returncode, result.stdout) == (0, "")
    assert "--silence stale-gradients" in during
    assert "No error, but 1 warning" in after
    assert "no failure, 1 warning" in without_torch.cli("list").stdout

    (finding,) = artifacts.load().to_dict()["findings"]
    assert (finding["id"], finding["severity"]) == ("stale-gradients", "warning")
    assert finding["origin"] in [{"file": "train.py", "line": line} for line in (5, 6)]
    assert finding["summary"] in during
    bundle = only_bundle()
    outcomes = {outcome["name"]: outcome for outcome in bundle.data("checks")["outcomes"]}
    assert list(outcomes) == list(CHECKS)
    assert outcomes["stale_gradients"]["status"] == "found"
    assert outcomes["partial_load"]["status"] == "skipped"
    assert all(each["reason"] for each in outcomes.values() if each["status"] == "skipped")
    assert "stale gradients</td>" in bundle.read_text("index.html")
    assert "No error, but 1 warning" in bundle.read_text("report.md")


def test_a_finding_outlives_a_killed_run():
    script = write("train.py", NEVER_CLEARS + "os.kill(os.getpid(), 9)")
    with_torch.run("--check", script)
    assert artifacts.load().to_dict()["failure"]["kind"] == "signal"
    assert "stale-gradients" in ids()


def test_an_error_in_a_close_step_is_explained_and_replayed_as_ever():
    script = NEVER_CLEARS.replace("randn(8, 4)", "randn(8, 4 + (step == 2))")
    result = with_torch.run("--check", write("train.py", script))
    bundle = artifacts.load().to_dict()
    assert (bundle["findings"][0]["id"], result.returncode) == ("shape-mismatch", 1)
    assert bundle["replay"]["verdict"] == "reproduced"
    assert "_recorder" not in result.stderr


def test_a_block_is_checked_and_leaves_nothing_behind():
    before = dict(vars(torch.nn.Module))
    with artifacts.DebugArtifacts(check=True, **QUICK):
        train_without_clearing()
    assert ids() == ["stale-gradients"]
    assert switch.checks is None
    assert dict(vars(torch.nn.Module)) == before


def test_the_checks_end_with_the_block_that_asked_for_them(capsys):
    with artifacts.DebugArtifacts(**QUICK):
        assert switch.checks is None
        with artifacts.DebugArtifacts(check=True):
            train_without_clearing()
        assert ids() == ["stale-gradients"]
        capsys.readouterr()
        train_without_clearing()
        with artifacts.DebugArtifacts(check=True):
            pass
    assert "warning" not in capsys.readouterr().err
    assert ids() == []


def test_install_can_add_the_checks_later():
    collector = artifacts.install(**QUICK)
    try:
        artifacts.install(check=True)
        train_without_clearing()
        collector.export()
    finally:
        collector.uninstall()
    assert ids() == ["stale-gradients"]


def test_a_silenced_finding_is_neither_printed_nor_listed(capsys):
    with artifacts.DebugArtifacts(check=True, silence="dead-units, stale-gradients", **QUICK):
        train_without_clearing()
    assert ids() == []
    assert "warning" not in capsys.readouterr().err
    assert only_bundle().data("checks")["silenced"] == ["dead-units", "stale-gradients"]


@pytest.mark.parametrize("given", ["stale_gradients", ["shape-mismatch"], "dead-units,"])
def test_an_unknown_id_is_refused_with_the_known_ones(given):
    with pytest.raises(artifacts.ArtifactsError, match=r"cannot silence .*stale-gradients"):
        artifacts.DebugArtifacts(silence=given)


def test_an_export_alone_says_why_nothing_was_checked():
    section = artifacts.export(check=True, **QUICK).to_dict()["sections"]["checks"]
    assert (section["status"], "`with`" in section["reason"]) == ("skipped", True)


def test_a_mistake_comes_before_the_divergence_that_it_causes():
    script = """
        weight = nn.Linear(1, 1, bias=False)
        optimizer = torch.optim.SGD(weight.parameters(), lr=2.2)
        for _ in range(20):
            weight(torch.ones(1)).square().sum().backward()
            optimizer.step()
    """
    findings = diagnose(script, check=True)["findings"]
    assert [finding["id"] for finding in findings] == ["stale-gradients", "divergence"]


def test_ignored_labels_are_not_blamed_on_a_division():
    script = """
        net = nn.Linear(4, 3)
        for _ in range(10):
            F.cross_entropy(net(torch.randn(5, 4)), torch.full((5,), -100)).backward()
    """
    findings = diagnose(script, check=True)["findings"]
    assert [finding["id"] for finding in findings] == ["labels-ignored"]
