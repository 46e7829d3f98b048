"""A fault that is kept from the user's run is on record in the bundle."""

import json
import weakref
from dataclasses import replace
from importlib import import_module

import pytest
import torch
from support.runs import files_mentioning

import artifacts
from artifacts._cli.main import main
from artifacts._containment import MAX_FAULTS, contained, take_faults
from artifacts._export import stages
from artifacts._scene.scene import Captured
from artifacts._sections import git, steps

pytestmark = pytest.mark.usefixtures("lenient")

TOKEN = "ghp_" + "a1B2c3D4e5" * 3 + "f6G7h8"


def crash(*_arguments):
    raise LookupError(f"no entry for {TOKEN}")


def break_rule(monkeypatch, name):
    module = import_module(f"artifacts._diagnosis.rules.{name}")
    monkeypatch.setattr(module, "RULE", replace(module.RULE, find=crash))


def export_shape_error():
    model = torch.nn.Linear(4, 2)
    with pytest.raises(RuntimeError), artifacts.DebugArtifacts(replay=False):
        model(torch.ones(3, 5))
    return artifacts.load()


def export_quickly():
    return artifacts.export(graphs=False, replay=False)


def views(bundle, capsys):
    notice = capsys.readouterr().err
    main(["show"])
    page, issue = ((bundle.path / name).read_text("utf-8") for name in ("index.html", "report.md"))
    summary = page.partition("</section>")[0]  # Further down, the page lists this very file.
    return [notice, capsys.readouterr().out, bundle._repr_html_(), summary, issue]


def test_a_crashed_rule_is_in_the_manifest_and_in_every_view(monkeypatch, capsys):
    break_rule(monkeypatch, "errors.shapes")
    bundle = export_shape_error()

    manifest = json.loads((bundle.path / "manifest.json").read_text("utf-8"))
    [fault] = manifest["faults"]
    assert fault["where"] == "rule errors.shapes"
    assert fault["error"] == "LookupError: no entry for [REDACTED]"
    assert "in crash" in fault["traceback"]
    assert "mat1 and mat2" not in fault["traceback"]
    assert files_mentioning(bundle, TOKEN) == []
    assert bundle.to_dict()["faults"] == [fault]
    assert manifest["sections"]["findings"]["status"] == "failed"
    for view in views(bundle, capsys):
        assert "part of the diagnosis failed" in view
        assert "Nothing that was captured explains" not in view


def test_the_other_rules_still_name_the_cause(monkeypatch):
    break_rule(monkeypatch, "deaths")
    data = export_shape_error().to_dict()

    assert [finding["severity"] for finding in data["findings"]] == ["cause"]
    assert data["sections"]["findings"]["reason"].endswith("deaths")


def test_a_section_that_the_rules_cannot_read_fails_the_diagnosis(monkeypatch):
    monkeypatch.setattr(steps, "capture", lambda scene: Captured({"completed": "seven"}))
    section = export_shape_error().to_dict()["sections"]["findings"]

    assert section["status"] == "failed" and "data/steps.json" in section["reason"]


def test_a_bundle_without_faults_mentions_none(capsys):
    bundle = export_shape_error()

    assert bundle.to_dict()["faults"] == []
    for view in views(bundle, capsys):
        assert "the diagnosis failed" not in view and "of its own, so" not in view


def test_a_failed_section_leaves_its_traceback(monkeypatch, capsys):
    monkeypatch.setattr(git, "capture", crash)
    bundle = export_quickly()

    assert [fault["where"] for fault in bundle.to_dict()["faults"]] == ["section git"]
    for view in views(bundle, capsys):
        assert "artifacts had 1 error of its own" in view


def test_a_fault_after_the_last_stage_is_not_lost(monkeypatch):
    monkeypatch.setattr(stages, "render_notice", crash)
    data = export_quickly().to_dict()

    assert [fault["where"] for fault in data["faults"]] == ["_export.stages.announce"]
    assert data["complete"]


def test_a_fault_during_the_run_goes_into_the_next_bundle_only():
    for _ in range(3):
        with contained(where="recording"):
            crash()

    [fault] = export_quickly().to_dict()["faults"]
    assert (fault["where"], fault["count"]) == ("recording", 3)
    assert export_quickly().to_dict()["faults"] == []


def test_faults_are_bounded_and_keep_nothing_alive():
    batch = torch.ones(3)
    reference = weakref.ref(batch)
    for number in range(MAX_FAULTS * 2):
        with contained(where=f"step {number}"):
            crash(batch)
    del batch

    assert reference() is None
    assert len(take_faults()) == MAX_FAULTS
