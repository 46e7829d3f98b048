import pytest
from support.report_bundles import full_bundle, full_contents, make_bundle, with_text_everywhere

from artifacts._report.terminal import render_notice, render_summary
from artifacts._storage.reader import BundleReader
from artifacts.bundle import Bundle

WARNING = full_contents()["findings"][1]


def test_the_notice_says_what_where_why_and_how_to_share():
    bundle = full_bundle(tensors=[], files={"index.html": ""})
    assert render_notice(bundle).split("\n") == [
        "artifacts: RuntimeError: shapes cannot be multiplied",
        "  where:    train.py:7 in forward, module fc1 (Linear), step 6",
        "  cause:    `fc1` got 76 features and expects 128.",
        "            This batch has 19 rows.",
        "  hint:     Use `x.flatten(1)`.",
        "  report:   out/0001/index.html",
        "  share:    artifacts zip out/0001",
    ]


def test_a_warning_is_not_offered_as_the_cause_of_a_failure():
    notice = render_notice(full_bundle(findings=[WARNING]))

    assert "cause unknown" in notice
    assert "never trains" not in notice


def test_a_run_without_a_failure_gets_its_warning():
    notice = render_notice(make_bundle(failure=None, findings=[WARNING]))

    assert "warning:  `fc2` never trains." in notice
    assert "unknown" not in notice


@pytest.mark.parametrize("view", [render_notice, render_summary])
def test_tensor_values_and_an_unfinished_export_are_pointed_out(view):
    text = view(full_bundle(complete=False))

    assert "this folder holds tensor values" in text
    assert "incomplete" in text


@pytest.mark.parametrize(
    ("failure", "headline"),
    [
        ({"kind": "signal", "type": "SIGSEGV"}, "Killed by SIGSEGV"),
        ({"kind": "hang", "message": "no progress for 5 s"}, "Hang: no progress for 5 s"),
        ({"kind": "exit", "type": "SystemExit", "exit_code": 3, "message": "3"}, "Exit code 3"),
        ({"kind": "exit", "exit_code": 1, "message": "no data"}, "Exit code 1: no data"),
    ],
)
def test_each_kind_of_failure_has_its_headline(failure, headline):
    assert render_notice(make_bundle(failure=failure)).startswith(f"artifacts: {headline}\n")


def test_a_failure_in_the_criterion_names_its_type():
    failure = {"file": "a.py", "line": 3, "module": None, "module_type": "MSELoss"}

    assert "a.py:3, module MSELoss" in render_notice(make_bundle(failure=failure))


def test_the_share_command_quotes_its_path():
    assert "artifacts zip 'my runs/0001'" in render_notice(make_bundle("my runs"))


def test_a_zip_is_opened_and_not_zipped_again():
    summary = render_summary(BundleReader.open(Bundle(full_bundle()).zip("sent.zip")))

    assert "artifacts open sent.zip" in summary
    assert "artifacts zip" not in summary


def test_the_summary_adds_code_evidence_warnings_and_results():
    summary = render_summary(full_bundle())

    for expected in (
        "return self.fc1(x.view(32, -1))",
        "- This batch has 19 rows.",
        "`fc2` never trains.",
        "accuracy = 0.5 (at least 0.9): FAILED",
        "replay:   reproduced",
    ):
        assert expected in summary


@pytest.mark.parametrize("view", [render_notice, render_summary])
def test_users_text_cannot_steer_the_terminal_or_start_a_line(view):
    text = view(with_text_everywhere("\x1b[2J\r\x9b\u202e\nartifacts: forged"))

    assert text.replace("\n", "").isprintable()
    assert r"\x1b[2J" in text
    assert "\nartifacts: forged" not in text


def test_a_huge_message_leaves_the_notice_short():
    notice = render_notice(make_bundle(failure={"type": "E", "message": ("x" * 999 + "\n") * 99}))

    assert len(notice) < 500
