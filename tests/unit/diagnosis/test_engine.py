import sys
from types import SimpleNamespace

import pytest
from support.stored_bundles import make_bundle

from artifacts._containment import take_faults
from artifacts._diagnosis import engine
from artifacts._diagnosis.case import Case
from artifacts._diagnosis.rules.rule import Rule
from artifacts._records.convert import WrongShape
from artifacts._records.findings import Finding
from artifacts._storage.reader import BundleReader

OOM_KILL = {"kind": "signal", "type": "SIGKILL", "out_of_memory": True}


@pytest.fixture
def run(monkeypatch):
    """Runs these rules, each a module of its own, in place of the table's."""

    def run_rules(**rules):
        for name, rule in rules.items():
            monkeypatch.setitem(sys.modules, name, SimpleNamespace(RULE=rule))
        monkeypatch.setattr(engine, "RULES", list(rules))
        return engine.run_rules(Case())

    return run_rules


def answering(group, name, severity="cause", **fields):
    return Rule((name,), group, lambda case: [Finding(id=name, severity=severity, **fields)])


def ranking(diagnosis):
    return [(finding.id, finding.severity) for finding in diagnosis.findings]


def test_only_the_first_rival_to_answer_is_heard(run):
    diagnosis = run(
        unsure=Rule(("unsure",), "errors", lambda case: []),
        specific=answering("errors", "specific"),
        general=answering("errors", "general"),
    )
    assert ranking(diagnosis) == [("specific", "cause")]


def test_the_causes_of_later_groups_are_warnings_whatever_the_table_s_order(run):
    diagnosis = run(
        frozen=answering("silent", "frozen"),
        spread=answering("silent", "spread"),
        overflow=answering("numerics", "overflow"),
    )
    assert ranking(diagnosis) == [
        ("overflow", "cause"),
        ("frozen", "warning"),
        ("spread", "warning"),
    ]


def test_a_cause_on_another_rank_displaces_this_rank_s(run):
    diagnosis = run(
        misfit=answering("errors", "misfit"),
        overflow=answering("numerics", "overflow"),
        peer=answering("ranks", "peer"),
    )
    assert ranking(diagnosis) == [("peer", "cause"), ("overflow", "warning")]


def test_a_doubt_about_other_ranks_comes_last(run):
    diagnosis = run(peer=answering("ranks", "peer", "warning"), own=answering("errors", "own"))
    assert ranking(diagnosis) == [("own", "cause"), ("peer", "warning")]


def test_a_finding_is_cut_to_length_and_loses_empty_and_repeated_evidence(run):
    evidence = ["first", "", "first", "x" * 600, "last"]
    long = answering("errors", "long", summary="s" * 999, hint="h" * 999, evidence=evidence)
    [finding] = run(long=long).findings
    assert (len(finding.summary), len(finding.hint)) == (420, 300)
    assert finding.evidence == ["first", "last"]


def test_a_rule_that_crashes_leaves_a_fault_and_costs_no_other_finding(run, lenient):
    diagnosis = run(
        broken=Rule(("broken",), "errors", lambda case: case.failure.message),
        sound=answering("errors", "sound"),
    )
    assert (ranking(diagnosis), diagnosis.failed_rules) == ([("sound", "cause")], ["broken"])
    [fault] = take_faults()
    assert fault["where"] == "rule broken" and "AttributeError" in fault["traceback"]


def test_a_finding_with_an_undeclared_id_is_refused(run, lenient):
    diagnosis = run(stray=Rule(("declared",), "errors", lambda case: [Finding(id="other")]))
    assert (diagnosis.findings, diagnosis.failed_rules) == ([], ["stray"])
    assert "'other'" in take_faults()[0]["error"]


def test_a_section_that_does_not_fit_its_record_is_raised_in_tests():
    with pytest.raises(WrongShape, match="history"):
        engine.diagnose(BundleReader.open(make_bundle(steps={"history": 3})))


def test_a_section_that_does_not_fit_its_record_is_a_fault_for_users(lenient):
    folder = make_bundle(failure=OOM_KILL, steps={"history": 3})
    assert ranking(engine.diagnose(BundleReader.open(folder))) == [("out-of-memory", "cause")]
    assert [fault["where"] for fault in take_faults()] == ["diagnosis of data/steps.json"]


@pytest.mark.parametrize("text", ['{"history": 3}', '{"history": ['])
def test_a_damaged_section_is_no_fault_of_ours(text):
    folder = make_bundle(failure=OOM_KILL, steps={})
    (folder / "data/steps.json").write_text(text)
    assert ranking(engine.diagnose(BundleReader.open(folder))) == [("out-of-memory", "cause")]
