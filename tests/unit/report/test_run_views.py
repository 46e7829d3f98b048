"""A distributed run in the terminal, on its page and in an issue."""

import json
import re
from pathlib import Path

from support.forks import without_torch
from support.ranks import roles, shown, simulate

from artifacts._report.run_page import render_run_page
from artifacts._report.terminal import render_run_notice
from artifacts._storage.locate import locate_with_run

LABEL = {
    "id": "label-range",
    "severity": "cause",
    "summary": "Label 7 is out of range.",
    "origin": {"file": "data.py", "line": 4},
}


def the_run():
    return locate_with_run(".artifacts")[1]


def test_the_notice_names_the_rank_and_ends_with_the_cause():
    simulate(0, world_size=3, symptom="lost-peer", in_collective=True, time=201.0)
    simulate(1, world_size=3, files={"data/findings.json": json.dumps([LABEL])})

    assert render_run_notice(the_run(), Path.cwd() / "run-0001/index.html").splitlines() == [
        "artifacts: Rank 1 failed first (3 ranks)",
        "  error:    rank 1: RuntimeError: it broke",
        "  where:    train.py:20, step 5",
        "  missing:  no bundle from rank 2",
        "  page:     run-0001/index.html",
        "  origin:   data.py:4 (not tested)",
        "  cause:    On rank 1: Label 7 is out of range.",
    ]


def test_without_a_cause_the_notice_ends_with_what_is_known():
    for rank in range(2):
        simulate(rank, world_size=2, symptom="timed-out", in_collective=True)

    _, error, *_, page, last = render_run_notice(the_run(), None).splitlines()

    assert error == "  error:    rank 0: RuntimeError: timed out waiting for another rank"
    assert page == "  page:     artifacts open .artifacts"
    assert last.startswith("  cause:    unknown. No rank raised an error of its own")


def test_a_rank_that_aborted_or_was_only_stopped_is_not_called_waiting():
    simulate(0, world_size=3, symptom="out-of-step", error="SIGABRT", in_collective=True)
    simulate(1, world_size=3, symptom="stopped", error="SIGTERM", line=40, time=201.0)
    simulate(2, world_size=3, symptom="stopped", error="SIGTERM", in_collective=True, time=201.0)

    assert roles(shown()) == {0: "out of step", 1: "consequence", 2: "waiting"}


def test_ranks_that_agree_share_a_column_and_the_parting_is_marked():
    for rank in range(4):
        ops = ["broadcast", "barrier" if rank == 2 else "all_reduce"]
        calls = [{"group": "0", "number": n, "op": op} for n, op in enumerate(ops, 1)]
        record = {"groups": [{"name": "0", "total": 2}], "calls": calls}
        files = {"data/collectives.json": json.dumps(record)}
        simulate(rank, world_size=5, symptom="timed-out", in_collective=True, files=files)

    section = render_run_page(the_run()).partition('id="collectives"')[2].partition("</section>")[0]

    rows = re.findall(r"(?s)<tr([^>]*)>(.*?)</tr>", section)
    assert [(marks, " ".join(re.sub("<.*?>", " ", row).split())) for marks, row in rows] == [
        ("", "No. Ranks 0-1, 3 Rank 2"),
        ("", "1 broadcast"),
        (' class="parting"', "2 all_reduce barrier"),
    ]
    assert "No record from rank 4." in section
    assert render_run_notice(the_run(), None).startswith("artifacts: The ranks fell out of step")
    assert set(roles(shown()).values()) == {"waiting"}


def test_list_takes_the_folder_of_a_runs_page():
    for rank in range(2):
        simulate(rank, world_size=2)
    shown()

    lines = without_torch.cli("list", ".artifacts/run-0001").stdout.splitlines()

    assert [line.split()[0] for line in lines] == ["BUNDLE", "run-0001", "0001", "0002"]
